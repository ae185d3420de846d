! Usage: fortran_test SCENARIO DIRECTORY. programs_test.py starts it, and judges how it ends.
program main
  use checks
  use arrays
  use collectives
  use training
  implicit none
  type(cohort_runtime) :: runtime
  type(cohort_group) :: stale
  character(len=1000) :: scenario, directory

  call get_command_argument(1, scenario)
  call get_command_argument(2, directory)
  call cohort_runtime_create(0, runtime, stat=stat, errmsg=errmsg)
  call failed(cohort_error_state, 'not initialised')
  call cohort_runtime_start(runtime, cohort_runtime_options(timeout=600))
  call use_runtime(runtime)

  if (scenario == 'unchecked') then
    if (me == 1) call cohort_send(world, me, 99)
    call cohort_barrier(world)
  else
    call check(index(cohort_version(), '.') > 1, 'the version')
    stale = world
    call cohort_runtime_group(runtime, 0d0, stale, stat, errmsg)
    call failed(cohort_error_argument, 'comm must be')
    call check(cohort_group_is_null(stale), 'a call that fails to make a handle gives a null one')
    call test_arrays()
    call test_collectives()
    call test_training(trim(directory))
  end if
  call cohort_destroy(world)
  call cohort_destroy(runtime)
  print '(a, i0, a)', trim(scenario)//': rank ', me, ' passed'
end program
