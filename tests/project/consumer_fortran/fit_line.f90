! Fits y = 3x + 1. Each rank has one point, so the line is found only if the ranks cooperate.
program fit_line
  use cohort_f08
  implicit none
  type(cohort_runtime) :: runtime
  type(cohort_group) :: world
  type(cohort_trainer) :: trainer
  real :: x(1), y(1)
  integer :: step

  call cohort_runtime_start(runtime)
  call cohort_runtime_world(runtime, world)
  call cohort_trainer_create(world, '{"inputs": [{"name": "x"}], "outputs": [{"name": "y"}], &
    &"model": {"hidden": []}, "optimizer": {"kind": "sgd", "lr": 0.3}}', trainer)
  x = cohort_group_rank(world)
  y = 3*x + 1
  do step = 1, 200
    call cohort_trainer_train(trainer, x, y, sample_dim=1)
  end do

  x = 2
  call cohort_trainer_predict(trainer, x, y, sample_dim=1)
  if (cohort_group_rank(world) == 0) print '(a, f5.3)', 'y(2) = ', y
  call cohort_destroy(trainer)
  call cohort_destroy(world)
  call cohort_destroy(runtime)
end program
