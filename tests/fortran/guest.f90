! A program that owns MPI, with both kinds of communicator.
program guest
  use mpi_f08
  use checks
  implicit none
  type(cohort_runtime) :: runtime, second
  type(cohort_group) :: group
  type(cohort_trainer) :: trainer
  type(MPI_Comm) :: half, back
  integer :: total, by_mpi, old_style
  real(8) :: loss, lowest

  call MPI_Init()
  call cohort_runtime_create(MPI_COMM_WORLD, runtime)
  call use_runtime(runtime)
  call MPI_Comm_split(MPI_COMM_WORLD, modulo(me, 2), 0, half)

  call cohort_runtime_group(runtime, half, group)
  call cohort_group_mpi_comm(group, back)
  call cohort_group_mpi_comm(group, old_style)
  call check(old_style == back%MPI_VAL, 'both kinds name one communicator')
  total = me
  call cohort_all_reduce(group, total)
  call MPI_Allreduce(me, by_mpi, 1, MPI_INTEGER, MPI_SUM, back)
  call check(total == by_mpi .and. total == merge(1, 2, me == 1), 'a group of the host''s ranks')
  call cohort_destroy(group)

  call cohort_runtime_create(half%MPI_VAL, second, cohort_runtime_options(shared_memory=.false.))
  call cohort_runtime_world(second, group)
  call check(cohort_group_size(group) == merge(1, 2, me == 1), 'an integer communicator')
  call cohort_destroy(second)
  call cohort_runtime_create(1.5, second, stat=stat, errmsg=errmsg)
  call failed(cohort_error_argument, 'comm must be')
  call cohort_runtime_create(MPI_COMM_NULL, second, stat=stat, errmsg=errmsg)
  call failed(cohort_error_argument, 'MPI_COMM_NULL')
  call cohort_runtime_create(MPI_COMM_WORLD, second, &
      cohort_runtime_options(warn_after=merge(1, 0, me == 0)), stat, errmsg)
  call failed(merge(cohort_error_remote, cohort_error_argument, me == 0), 'warn_after (0 s)')

  call cohort_trainer_create(MPI_COMM_WORLD, &
      '{"inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}', trainer)
  call cohort_trainer_train(trainer, [real(me)], [1.0], 1, loss)
  call MPI_Allreduce(loss, lowest, 1, MPI_DOUBLE_PRECISION, MPI_MIN, MPI_COMM_WORLD)
  call check(loss == lowest .and. loss > 0, 'a trainer on a communicator')

  call MPI_Comm_free(half)
  call MPI_Finalize()
  call cohort_destroy(trainer)
  call cohort_destroy(group)
  call cohort_destroy(world)
  call cohort_destroy(runtime)
  print '(a, i0, a)', 'guest: rank ', me, ' passed'
end program
