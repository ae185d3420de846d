! Usage: guest_fortran single|multiple DIRECTORY
! Uses the Fortran module inside a solver, and checks after each part that it is undisturbed.
program guest
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use cohort_f08
  implicit none

  interface
    subroutine host_begin(solver_comm) bind(C)
      import :: c_int
      integer(c_int), value :: solver_comm
    end subroutine
    subroutine host_check(stage, fine) bind(C)
      import :: c_char, c_int
      character(kind=c_char), intent(in) :: stage(*)
      integer(c_int), value :: fine
    end subroutine
    subroutine host_end() bind(C)
    end subroutine
  end interface

  character(4096) :: level, directory
  type(MPI_Comm) :: solver
  type(cohort_runtime) :: runtime
  type(cohort_group) :: world
  integer :: provided, rank, ranks

  call get_command_argument(1, level)
  call get_command_argument(2, directory)
  call MPI_Init_thread(merge(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE, level == 'single'), provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, solver)
  call host_begin(solver%MPI_VAL)

  call cohort_runtime_create(solver, runtime)
  call cohort_runtime_world(runtime, world)
  call use_collectives()
  call use_trainer(trim(directory)//'/trainer')
  call use_checkpoints(trim(directory)//'/checkpoints')
  call cohort_destroy(world)
  call cohort_destroy(runtime)

  call host_end()
  call MPI_Comm_free(solver)
  call MPI_Finalize()

contains

  subroutine check(stage, fine)
    character(*), intent(in) :: stage
    logical, intent(in) :: fine

    call host_check(stage//c_null_char, merge(1, 0, fine))
  end subroutine

  subroutine use_collectives()
    integer, allocatable :: values(:)
    integer :: stat

    allocate (values(100000), source=1)
    call cohort_all_reduce(world, values(::2))
    call check('all_reduce', all(values(::2) == ranks) .and. all(values(2::2) == 1))
    call cohort_all_reduce(world, values(:rank + 1), stat=stat)
    call check('a mismatch', stat /= 0)
  end subroutine

  subroutine use_trainer(path)
    character(*), intent(in) :: path
    type(cohort_trainer) :: trainer
    type(cohort_predictor) :: predictor
    real(c_double) :: x(1), y(1), loss
    integer :: step

    x = rank
    y = 3*x + 1
    call cohort_trainer_create(solver%MPI_VAL, '{"inputs": [{"name": "x"}], &
      &"outputs": [{"name": "y"}], "optimizer": {"lr": 0.01}}', trainer)
    do step = 1, 200
      call cohort_trainer_train(trainer, x, y, sample_dim=1, loss=loss)
    end do
    call check('training', loss < 0.01)
    call cohort_trainer_save(trainer, path)
    call cohort_destroy(trainer)

    y = 0
    call cohort_predictor_create(predictor, path)
    call cohort_predictor_predict(predictor, x, y, sample_dim=1)
    call cohort_destroy(predictor)
    call check('predicting', all(abs(y - (3*x + 1)) < 0.5))
  end subroutine

  subroutine use_checkpoints(path)
    character(*), intent(in) :: path
    type(cohort_checkpointer) :: checkpoints
    integer, target :: state(2)

    state = rank
    call cohort_checkpointer_create(world, path, checkpoints)
    call cohort_checkpointer_add_array(checkpoints, 'state', state, cohort_per_rank)
    call cohort_checkpointer_save(checkpoints, 'state')
    state = -1
    call cohort_checkpointer_load(checkpoints, 'state')
    call cohort_destroy(checkpoints)
    call check('a checkpoint', all(state == rank))
  end subroutine

end program
