! Calls the network that train.py wrote, on fields as a solver holds them. It never starts MPI.
program onnx_columns
  use cohort_f08
  implicit none
  integer, parameter :: nx = 12, ny = 10, nlev = 8
  real(8) :: t(0:nx + 1, 0:ny + 1, nlev), heating(nx, ny, nlev), at_once(nx, ny, nlev)
  type(cohort_predictor) :: predictor
  type(cohort_field), allocatable :: inputs(:), outputs(:)
  character(len=:), allocatable :: engine, reason
  integer :: i, j, k

  do concurrent (i=0:nx + 1, j=0:ny + 1, k=1:nlev)
    t(i, j, k) = sin(0.3d0 * i + 0.5d0 * j + k)
  end do

  call cohort_predictor_create(predictor, 'drag.onnx')
  !$omp parallel do private(i)
  do j = 1, ny
    do i = 1, nx
      call cohort_predictor_predict(predictor, t(i, j, :), heating(i, j, :), cohort_one_sample)
    end do
  end do

  call cohort_predictor_predict(predictor, t(1:nx, 1:ny, :), at_once, sample_dim=[1, 2])

  call cohort_predictor_fields(predictor, inputs, outputs)
  call cohort_predictor_engine(predictor, engine, reason)
  print '(4a, i0, 2a)', inputs(1)%name, ' to ', outputs(1)%name, ' on ', inputs(1)%shape(1), &
      ' levels, engine: ', engine

  print '(a, es8.1)', 'largest difference between the two ways:', maxval(abs(heating - at_once))
  print '(a, *(f10.6))', 'heating(3, 7, :) =', heating(3, 7, :)
  call cohort_destroy(predictor)
end program
