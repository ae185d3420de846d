! Usage: burgers_fortran [PICTURE.ppm]
! The solver's own ranks train a surrogate as the flow evolves, and try it on the time that follows.
! The surrogate leaps over ten steps of the solver: from the 7 x 7 cells around a cell, it predicts
! how much that cell changes. Every cell is a sample.
program in_situ
  use mpi_f08
  use cohort_f08
  use burgers_picture
  use burgers_solver
  implicit none

  integer, parameter :: steps_per_leap = 10, training_leaps = 14, held_out_leaps = 6
  integer, parameter :: radius = max_halo, patch_cells = (2*radius + 1)**2
  character(*), parameter :: description = '{ &
    &"inputs": [{"name": "patch", "shape": 49, "standardize": "element"}], &
    &"outputs": [{"name": "change", "standardize": "field"}], &
    &"model": {"kind": "dense", "hidden": [24, 24], "activation": "silu"}, &
    &"dtype": "float64", &
    &"optimizer": {"kind": "adam", "lr": 0.01}, &
    &"schedule": {"kind": "cosine", "steps": 1120}}'

  type(strip_t) :: strip
  type(cohort_trainer) :: trainer
  type(cohort_predictor) :: predictor
  real(dp), allocatable :: u(:, :)

  call MPI_Init()
  strip = make_strip(MPI_COMM_WORLD)
  allocate (u, source=initial_field(strip))

  call cohort_trainer_create(MPI_COMM_WORLD, description, trainer)
  call train()
  call cohort_predictor_create(predictor)
  call cohort_predictor_update(predictor, trainer)
  call judge()

  call cohort_destroy(predictor)
  call cohort_destroy(trainer)
  deallocate (u)
  call MPI_Finalize()

contains

  subroutine train()
    ! A batch is every fourth column of the grid, wherever the ranks' boundaries lie.
    integer, parameter :: batches = 4
    real(dp) :: before(nx, strip%rows), changes(nx*strip%rows)
    real(dp), allocatable :: patches(:, :)
    integer :: leap, step, first

    allocate (patches(patch_cells, size(u)))
    do leap = 1, training_leaps
      before = u
      call advance(strip, u, steps_per_leap)
      patches(:, :) = patches_of(before)
      changes = reshape(u - before, [size(u)])
      do step = 0, 79
        first = mod(step, batches) + 1
        call cohort_trainer_train(trainer, patches(:, first::batches), changes(first::batches), &
                                  sample_dim=-1)
      end do
    end do
  end subroutine

  ! From u on, runs the solver and the surrogate, which never sees the solver again.
  subroutine judge()
    real(dp) :: truth(nx, strip%rows), predicted(nx, strip%rows), changes(nx*strip%rows)
    real(dp), allocatable :: panels(:, :, :)
    real(dp) :: error, baseline
    character(4096) :: picture
    integer :: leap

    truth = u
    predicted = u
    if (strip%rank == 0) print '(a)', 'step  surrogate error  do-nothing error'
    do leap = training_leaps + 1, training_leaps + held_out_leaps
      call advance(strip, truth, steps_per_leap)
      call cohort_predictor_predict(predictor, patches_of(predicted), changes, sample_dim=-1)
      predicted = predicted + reshape(changes, shape(u))

      error = root_mean_square(predicted - truth)
      baseline = root_mean_square(u - truth)
      if (strip%rank == 0) print '(i4, f17.9, f18.9)', leap*steps_per_leap, error, baseline
    end do

    allocate (panels(nx, ny, 3))
    panels(:, :, 1) = gather(strip, truth)
    panels(:, :, 2) = gather(strip, predicted)
    panels(:, :, 3) = 10*(panels(:, :, 2) - panels(:, :, 1))
    picture = 'burgers.ppm'
    if (command_argument_count() > 0) call get_command_argument(1, picture)
    if (strip%rank == 0) call write_picture(trim(picture), panels, range=0.5_dp)
  end subroutine

  ! For each cell, its own value amid its neighbours' differences from it. Plain values would be
  ! nearly equal, and far harder to learn from.
  function patches_of(field) result(patches)
    real(dp), intent(in) :: field(:, :)
    real(dp), allocatable :: patches(:, :)
    real(dp) :: padded(1 - radius:nx + radius, 1 - radius:strip%rows + radius)
    real(dp) :: patch(-radius:radius, -radius:radius)
    integer :: x, y

    call pad(strip, field, radius, padded)
    allocate (patches(patch_cells, size(field)))
    do y = 1, strip%rows
      do x = 1, nx
        patch = padded(x - radius:x + radius, y - radius:y + radius) - field(x, y)
        patch(0, 0) = field(x, y)
        patches(:, x + nx*(y - 1)) = reshape(patch, [patch_cells])
      end do
    end do
  end function

  real(dp) function root_mean_square(field)
    real(dp), intent(in) :: field(:, :)
    real(dp) :: total

    total = sum(field**2)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_REAL8, MPI_SUM, strip%comm)
    root_mean_square = sqrt(total/(nx*ny))
  end function

end program
