! Fits y = 3x + 1 with gradients written by hand, and resumes from the directory that it is given.
program fit_line
  use cohort_f08
  implicit none
  real(8), target :: line(2) = 0, gradient(2) = 0
  integer, target :: step = 0
  type(cohort_runtime) :: runtime
  type(cohort_group) :: world
  type(cohort_reducer) :: reducer
  type(cohort_optimizer) :: sgd
  type(cohort_checkpointer) :: saves
  type(cohort_stop) :: request
  character(len=1000) :: directory
  integer :: samples, first_step
  logical :: stopping = .false.

  call get_command_argument(1, directory)
  call cohort_stop_create(request, [cohort_sigusr1, cohort_sigterm])
  call cohort_runtime_start(runtime)
  call cohort_runtime_world(runtime, world)
  samples = 2 + cohort_group_rank(world)

  call cohort_reducer_create(world, gradient, reducer)
  call cohort_sgd_create(line, sgd, cohort_sgd_options(lr=0.1d0, momentum=0.5d0))

  call cohort_checkpointer_create(world, directory, saves)
  call cohort_checkpointer_add_array(saves, 'line', line)
  call cohort_checkpointer_add_array(saves, 'step', step)
  call cohort_checkpointer_add_optimizer(saves, 'sgd', sgd)
  call cohort_checkpointer_add_reducer(saves, 'reducer', reducer)
  call cohort_checkpointer_load_latest(saves)
  first_step = step

  do while (step < 200 .and. .not. stopping)
    call adjoint()
    call cohort_reducer_begin(reducer, samples)
    call cohort_reducer_finish(reducer)
    call cohort_optimizer_step(sgd, gradient)
    step = step + 1
    call cohort_stop_agree(request, world, stopping)
  end do
  call cohort_checkpointer_save(saves, 'last')

  if (cohort_group_rank(world) == 0) then
    print '(a, f0.2, a, f0.2, a, i0)', 'y = ', line(1), 'x + ', line(2), ', from step ', first_step
  end if
  call cohort_destroy(saves)
  call cohort_destroy(sgd)
  call cohort_destroy(reducer)
  call cohort_destroy(world)
  call cohort_destroy(runtime)
  call cohort_destroy(request)
  if (stopping) stop cohort_stop_exit_code

contains

  subroutine adjoint()
    real(8) :: x(samples), error(samples)
    integer :: i
    x = [(i - 2, i=1, samples)]
    error = line(1) * x + line(2) - (3 * x + 1)
    gradient = [sum(error * x), sum(error)] / samples
  end subroutine

end program
