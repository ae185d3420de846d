! Trains a TorchScript model from Fortran. The arguments are its file, and a folder to save in.
program torchscript_test
  use cohort_f08
  implicit none

  integer, parameter :: samples = 64
  type(cohort_runtime) :: runtime
  type(cohort_group) :: world
  type(cohort_trainer) :: trainer
  type(cohort_predictor) :: predictor
  character(len=4096) :: model, folder
  real(8) :: x(samples, 2), y(samples, 1), trained(samples, 1), loaded(samples, 1), before, after
  integer :: i

  call get_command_argument(1, model)
  call get_command_argument(2, folder)
  call cohort_runtime_start(runtime)
  call cohort_runtime_world(runtime, world)

  x(:, 1) = [(sin(real(i + samples*cohort_group_rank(world), 8)), i=1, samples)]
  x(:, 2) = [(cos(3.0d0*i), i=1, samples)]
  y(:, 1) = x(:, 1) - 0.5d0*x(:, 2)

  call cohort_trainer_create(world, &
    '{"inputs": [{"name": "x", "shape": 2}], "outputs": [{"name": "y", "shape": 1}],'// &
    ' "model": {"kind": "torchscript", "file": "'//trim(model)//'"},'// &
    ' "optimizer": {"kind": "adam", "lr": 0.01}}', trainer)
  call cohort_trainer_evaluate(trainer, x, y, sample_dim=1, loss=before)
  do i = 1, 100
    call cohort_trainer_train(trainer, x, y, sample_dim=1)
  end do
  call cohort_trainer_evaluate(trainer, x, y, sample_dim=1, loss=after)
  if (.not. after < 0.02d0*before) call cohort_abort('the model has not learnt')

  call cohort_trainer_predict(trainer, x, trained, sample_dim=1)
  call cohort_trainer_save(trainer, trim(folder))
  call cohort_predictor_create(predictor, trim(folder))
  call cohort_predictor_predict(predictor, x, loaded, sample_dim=1)
  if (.not. all(abs(trained - y) < 0.3d0)) call cohort_abort('the predictions are wrong')
  if (.not. all(abs(loaded - trained) < 1d-6)) call cohort_abort('the saved model differs')

  call cohort_destroy(predictor)
  call cohort_destroy(trainer)
  call cohort_destroy(world)
  call cohort_destroy(runtime)
end program
