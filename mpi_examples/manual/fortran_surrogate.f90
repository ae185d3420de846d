! Trains a surrogate of each column's heating, saves it in the directory given, and uses it.
program surrogate
  use mpi_f08
  use cohort_f08
  implicit none
  integer, parameter :: ncol = 64, nlev = 3
  character(len=*), parameter :: description = &
      '{"inputs": [{"name": "t", "shape": [3], "standardize": "element"}, {"name": "sun"}],'// &
      ' "outputs": [{"name": "heating"}], "optimizer": {"kind": "adam", "lr": 3e-3}}'
  real(8), target :: t(ncol, nlev), sun(ncol)
  real(8) :: heating(ncol), predicted(ncol), loss
  type(cohort_trainer) :: trainer
  type(cohort_predictor) :: predictor
  character(len=1000) :: directory
  integer :: rank, step, i, k

  call get_command_argument(1, directory)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  t = reshape([((280 + 10 * sin(1d0 * k * (i + ncol * rank)), i=1, ncol), k=1, nlev)], shape(t))
  sun = [(cos(5d0 * i), i=1, ncol)]
  heating = (t(:, 1) - t(:, 3)) / 10 + sun

  call cohort_trainer_create(MPI_COMM_WORLD, description, trainer)
  do step = 1, 400
    call cohort_trainer_train(trainer, [cohort_array(t), cohort_array(sun)], heating, &
        sample_dim=1, loss=loss)
  end do
  call cohort_trainer_save(trainer, directory)
  call cohort_destroy(trainer)
  call MPI_Finalize()

  call cohort_predictor_create(predictor, directory)
  !$omp parallel do
  do i = 1, ncol
    call cohort_predictor_predict(predictor, [cohort_array(t(i, :)), cohort_array(sun(i))], &
        predicted(i), cohort_one_sample)
  end do
  call cohort_destroy(predictor)

  if (rank == 0) print '(2(a, f7.5))', 'loss ', loss, ', error ', maxval(abs(predicted - heating))
end program
