module training
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_funloc, c_funptr, c_int, c_int64_t, c_ptr
  use, intrinsic :: ieee_arithmetic, only: ieee_is_nan, ieee_quiet_nan, ieee_value
  use checks
  implicit none
  private
  public :: test_training

  interface
    integer(c_int64_t) function allocations_and_locks() bind(C)
      import
    end function

    integer(c_int) function raise(signal) bind(C)
      import
      integer(c_int), value :: signal
    end function

    type(c_funptr) function set_handler(signal, handler) bind(C, name='signal')
      import
      integer(c_int), value :: signal
      type(c_funptr), value :: handler
    end function
  end interface

  type :: node
    real(8) :: weight = 1, slope = 0
  end type

contains

  subroutine test_training(directory)
    character(len=*), intent(in) :: directory
    character(len=len(directory) + 40) :: padded
    real(8) :: uninterrupted
    call optimizers()
    call gradients_in_a_bucket()
    padded = directory//'/adjoint'
    uninterrupted = train_from_checkpoint(padded, 0)
    call check(train_from_checkpoint(directory//'/adjoint', 3) == uninterrupted, 'resuming')
    call pins_outlast_pruning(directory//'/pins')
    call saving_a_diverged_run(directory//'/diverged')
    call stopping_together()
    call stopping_despite_a_fatal_handler()
    call surrogate(directory//'/surrogate')
  end subroutine

  ! Two steps from 1, with the gradients 2 and 0.5, on components that the optimizer keeps.
  subroutine optimizers()
    type(node), target :: nodes(3)
    type(cohort_optimizer) :: optimizer
    type(cohort_array) :: weights
    real(8) :: by_default, norm
    weights = cohort_component(nodes, nodes(1)%weight)
    call cohort_sgd_create(weights, optimizer, &
        cohort_sgd_options(lr=0.1d0, momentum=0.5d0, dampening=0.25d0, weight_decay=2))
    call check(abs(result() - (0.6d0 - 0.1d0 * (0.5d0 * 4 + 0.75d0 * 1.7d0))) < 1d-14, 'sgd')
    call cohort_sgd_create(weights, optimizer, cohort_sgd_options(maximize=.true.))
    call check(abs(result() - 1.0025d0) < 1d-14, 'maximize')

    ! The module's defaults must be the library's.
    call cohort_adam_create(weights, optimizer)
    by_default = result()
    call cohort_adam_create(weights, optimizer, cohort_adam_options())
    call check(result() == by_default, 'adam')
    call cohort_adamw_create(weights, optimizer)
    by_default = result()
    call cohort_adamw_create(weights, optimizer, cohort_adamw_options())
    call check(result() == by_default, 'adamw')
    call cohort_adagrad_create(weights, optimizer)
    by_default = result()
    call cohort_adagrad_create(weights, optimizer, cohort_adagrad_options())
    call check(result() == by_default .and. by_default < 1, 'adagrad')

    nodes = [node(1, 3), node(1, 4), node(1, 0)]
    call cohort_clip_grad_norm(nodes%slope, 1d0, norm)
    call cohort_sgd_create([cohort_array(nodes(1)%weight), cohort_array(nodes(2)%weight)], &
        optimizer)
    call cohort_optimizer_set_lr(optimizer, 0.5d0)
    call cohort_optimizer_step(optimizer, [cohort_array(), cohort_array(nodes(2)%slope)])
    call check(cohort_optimizer_lr(optimizer) == 0.5d0, 'the rate')
    call check(norm == 5 .and. all(abs(nodes%weight - [1d0, 0.6d0, 1d0]) < 1d-6), 'clip and skip')
    call cohort_destroy(optimizer)
  contains
    real(8) function result()
      nodes = node(1, 2)
      call cohort_optimizer_step(optimizer, nodes%slope)
      nodes%slope = 0.5d0
      call cohort_optimizer_step(optimizer, nodes%slope)
      call cohort_destroy(optimizer)
      result = nodes(3)%weight
    end function
  end subroutine

  subroutine gradients_in_a_bucket()
    real(8), target :: bias, weights(3, 2)
    real(8), pointer :: slopes(:, :)
    type(cohort_reducer) :: reducer
    type(c_ptr) :: data
    bias = 0
    weights = 0
    call cohort_reducer_create(world, [cohort_array(bias), cohort_array(weights)], reducer, &
        cohort_reducer_options(gradient_as_bucket_view=.true.))
    call cohort_reducer_gradient(reducer, 2, data)
    call c_f_pointer(data, slopes, shape(weights))
    slopes = 2 * me
    call cohort_reducer_begin(reducer)
    call cohort_reducer_finish(reducer)
    call check(all(abs(slopes - (ranks - 1)) < 1d-14 .and. weights == 0), 'a mean in its bucket')
    call cohort_destroy(reducer)
  end subroutine

  ! Trains until step 6 from the last checkpoint, if there is one, and saves after step 3.
  real(8) function train_from_checkpoint(directory, expected_step) result(weight)
    character(len=*), intent(in) :: directory
    integer, intent(in) :: expected_step
    type(node), target :: nodes(2)
    real, target :: extra
    integer, target :: step, own
    type(cohort_reducer) :: reducer
    type(cohort_optimizer) :: optimizer
    type(cohort_checkpointer) :: checkpointer
    type(cohort_array) :: weights, slopes
    logical :: found
    weights = cohort_component(nodes, nodes(1)%weight)
    slopes = cohort_component(nodes, nodes(1)%slope)
    step = 0
    own = merge(me, -1, expected_step == 0)
    extra = 0
    call cohort_reducer_create(world, [slopes, cohort_array(extra)], reducer, &
        cohort_reducer_options(first_bucket_bytes=4))
    call cohort_adam_create(weights, optimizer)
    call cohort_checkpointer_create(world, directory, checkpointer, &
        cohort_checkpointer_options(keep_last=1))
    call cohort_checkpointer_add_array(checkpointer, 'weights  ', weights)
    call cohort_checkpointer_add_array(checkpointer, 'step', step)
    call cohort_checkpointer_add_array(checkpointer, 'own', own, cohort_per_rank)
    call cohort_checkpointer_add_optimizer(checkpointer, 'adam', optimizer)
    call cohort_checkpointer_add_reducer(checkpointer, 'reducer', reducer)
    call cohort_checkpointer_load_latest(checkpointer, found)
    call check(step == expected_step .and. own == me .and. (found .eqv. step > 0), 'load_latest')

    do while (step < 6)
      extra = 8
      call cohort_reducer_begin_local(reducer, 1)
      call cohort_reducer_finish(reducer)
      extra = 4
      call cohort_reducer_begin(reducer, 3)
      call cohort_reducer_submit(reducer, 2)
      nodes%slope = nodes%weight * step - me
      call cohort_reducer_finish(reducer)
      call check(abs(extra - 5) < 1e-5, 'the mean over two passes')
      call cohort_optimizer_step(optimizer, nodes%slope)
      nodes%slope = 0
      step = step + 1
      if (step <= 3) call cohort_checkpointer_save(checkpointer, 'step-'//achar(48 + step))
    end do
    weight = nodes(2)%weight
    call cohort_checkpointer_load(checkpointer, 'step-2', stat, errmsg)
    call failed(cohort_error_io, 'step-2')

    call cohort_reducer_begin(reducer)
    if (me == 1) call cohort_reducer_fail(reducer, 'diverged')
    if (me /= 1) call cohort_reducer_finish(reducer, stat, errmsg)
    if (me /= 1) call failed(cohort_error_remote, 'diverged')
    call cohort_destroy(checkpointer)
    call cohort_destroy(optimizer)
    call cohort_destroy(reducer)
  end function

  subroutine pins_outlast_pruning(directory)
    character(len=*), intent(in) :: directory
    type(cohort_checkpointer) :: checkpointer
    type(cohort_blob), allocatable :: tags(:)
    call cohort_checkpointer_create(world, directory, checkpointer, &
        cohort_checkpointer_options(keep_last=1))
    call cohort_checkpointer_list(checkpointer, tags)
    call check(size(tags) == 0, 'no tags at first')
    call cohort_checkpointer_save(checkpointer, 'best')
    call cohort_checkpointer_pin(checkpointer, 'best  ')
    call cohort_checkpointer_save(checkpointer, 'a')
    call cohort_checkpointer_save(checkpointer, 'b')
    call cohort_checkpointer_list(checkpointer, tags)
    call check(size(tags) == 2, 'the pinned tag and the last')
    call check(tags(1)%bytes == 'best' .and. tags(2)%bytes == 'b', 'oldest first')
    call cohort_checkpointer_unpin(checkpointer, 'best')
    call cohort_checkpointer_remove(checkpointer, 'best')
    call cohort_checkpointer_list(checkpointer, tags)
    call check(size(tags) == 1, 'a tag is removed')
    call cohort_destroy(checkpointer)
  end subroutine

  subroutine saving_a_diverged_run(directory)
    character(len=*), intent(in) :: directory
    real(8), target :: weight
    type(cohort_optimizer) :: optimizer
    type(cohort_checkpointer) :: checkpointer
    weight = 1
    call cohort_adam_create(weight, optimizer)
    call cohort_optimizer_step(optimizer, ieee_value(1d0, ieee_quiet_nan))
    call cohort_checkpointer_create(world, directory, checkpointer)
    call cohort_checkpointer_add_array(checkpointer, 'weight', weight)
    call cohort_checkpointer_add_optimizer(checkpointer, 'adam', optimizer)
    call cohort_checkpointer_save(checkpointer, 'wreck', stat, errmsg)
    call failed(cohort_error_state, 'allow_divergence')
    call cohort_checkpointer_save_with_options(checkpointer, 'wreck', &
        cohort_save_options(allow_divergence=.true.))
    weight = 0
    call cohort_checkpointer_load(checkpointer, 'wreck')
    call check(ieee_is_nan(weight), 'a diverged run is saved on request')
    call cohort_destroy(checkpointer)
    call cohort_destroy(optimizer)
  end subroutine

  subroutine stopping_together()
    integer(c_int), parameter :: sigterm = 15  ! POSIX fixes this one.
    type(cohort_stop) :: request
    logical :: stopping
    integer :: step
    call cohort_stop_create(request, [cohort_sigusr1, cohort_sigterm])
    do step = 0, 3
      if (step == 1 .and. me == 1) call check(raise(sigterm) == 0, 'raise')
      if (step == 2) call cohort_stop_reset(request)
      if (step == 3 .and. me == 0) call cohort_stop_raise(request)
      call cohort_stop_agree(request, world, stopping)
      call check(stopping .eqv. modulo(step, 2) == 1, 'the stop request')
    end do
    call cohort_destroy(request)
  end subroutine

  ! Behaves as the handlers of Fortran run times do. Under ifx, the test above meets the real one.
  subroutine end_process(signal) bind(C)
    integer(c_int), value :: signal
    if (signal /= 0) error stop 78
  end subroutine

  subroutine stopping_despite_a_fatal_handler()
    integer(c_int), parameter :: sigterm = 15
    type(cohort_stop) :: request
    type(c_funptr) :: earlier
    logical :: stopping
    earlier = set_handler(sigterm, c_funloc(end_process))
    call cohort_stop_create(request, [cohort_sigterm])
    call check(raise(sigterm) == 0, 'raise')
    call cohort_stop_agree(request, world, stopping)
    call check(stopping, 'the request takes the place of a fatal handler')
    call cohort_destroy(request)
    earlier = set_handler(sigterm, earlier)
  end subroutine

  ! y = 2 u(1) - u(2) + 3 v + 1. As many samples as levels, so that only sample_dim tells which.
  subroutine surrogate(path)
    character(len=*), intent(in) :: path
    integer, parameter :: n = 4
    character(len=400), parameter :: description = &
        '{"inputs": [{"name": "u", "shape": 4, "standardize": "field"}, {"name": "v"}],'// &
        ' "outputs": [{"name": "y"}], "model": {"hidden": []}, "dtype": "float64",'// &
        ' "optimizer": {"kind": "sgd", "lr": 0.2, "momentum": 0.8}}'
    real(8), target :: u(n, n), turned(n, n), y(n), predicted(n), by_u(n, n)
    real, target :: v(n), by_v(n)
    type(cohort_array) :: inputs(2), column(2), slopes(2)
    type(cohort_trainer) :: trainer, resumed
    type(cohort_predictor) :: predictor
    real(8) :: loss, again
    integer :: i, j, wrong
    integer(c_int64_t) :: before
    u = reshape([(sin(1d0 * i * (i + 3 * me)), i=1, n * n)], [n, n])
    v = [(cos(2.0 * i + 5 * me), i=1, n)]
    y = 2 * u(:, 1) - u(:, 2) + 3d0 * v + 1
    turned = transpose(u)
    inputs = [cohort_array(u), cohort_array(v)]

    call cohort_trainer_create(world, description, trainer)
    call cohort_trainer_fit_standardization(trainer, inputs, sample_dim=1)
    do i = 1, 300
      call cohort_trainer_train(trainer, inputs, y, 1)
      call cohort_trainer_train(trainer, [cohort_array(turned), cohort_array(v)], y, -1, loss)
      call cohort_trainer_predict(trainer, [cohort_array(turned, 2), cohort_array(v)], predicted, 1)
      call cohort_trainer_train_with_gradient(trainer, inputs, 2 * (predicted - y), 1)
    end do
    call check(loss < 1d-8, 'the trainer learns')
    call cohort_trainer_train(trainer, inputs, y, merge(0, 1, me == 1), stat=stat, errmsg=errmsg)
    call failed(merge(cohort_error_argument, cohort_error_remote, me == 1), 'counted from 1')

    call cohort_trainer_save(trainer, path//'   ')
    call cohort_trainer_create(world, description, resumed)
    call cohort_trainer_load(resumed, path)
    call cohort_trainer_evaluate(trainer, inputs, y, 1, loss)
    call cohort_trainer_evaluate(resumed, inputs, y, 1, again)
    call check(cohort_trainer_step_count(resumed) == 900, 'the steps are saved')
    call check(again == loss, 'the weights are saved')
    call check(cohort_trainer_lr(resumed) == 0.2d0, 'the rate in the description')
    call cohort_trainer_set_lr(resumed, 0.125d0)
    call check(cohort_trainer_lr(resumed) == 0.125d0, 'a new rate')

    do j = 1, 4
      if (j == 1) call cohort_predictor_create(predictor, path)
      if (j > 1) call cohort_predictor_create(predictor, &
          options=cohort_predictor_options(max_threads=4))
      if (j == 2) call cohort_predictor_load(predictor, path)
      if (j == 3 .or. (j == 4 .and. me == 0)) call cohort_predictor_update(predictor, trainer)
      if (j == 4 .and. me == 0) call cohort_trainer_publish(trainer, world, 0)
      if (j == 4 .and. me /= 0) call cohort_predictor_receive(predictor, world, 0)
      call check(cohort_predictor_step_count(predictor) == 900, 'the predictor has the weights')

      predicted = 0
      by_u = 0
      by_v = 0
      wrong = 0
      ! Lists are filled by assignment, since flang puts an array constructor on the heap.
      !$omp parallel do num_threads(n) private(before, column, slopes) reduction(+:wrong)
      do i = 1, n
        before = allocations_and_locks()
        column(1) = cohort_array(u(i, :))
        column(2) = cohort_array(v(i))
        slopes(1) = cohort_array(by_u(i, :))
        slopes(2) = cohort_array(by_v(i))
        call cohort_predictor_predict(predictor, column, predicted(i), cohort_one_sample)
        call cohort_predictor_predict_with_gradient(predictor, column, output_gradients=2d0, &
            input_gradients=slopes, sample_dim=cohort_one_sample)
        if (allocations_and_locks() /= before) wrong = wrong + 1
      end do
      call check(wrong == 0, 'the predictor neither allocates nor locks')
      call check(all(abs(predicted - y) < 1d-3), 'predictions')
      call check(all(abs(by_u(:, 1) - 4) + abs(by_u(:, 3)) + abs(by_v - 6) < 1d-2), 'gradients')
      if (j == 1) call optional_outputs(predictor, u, v, y)
      if (j == 1) call threads_share_nothing(predictor, u(1, :), v(1), predicted(1))
      call cohort_destroy(predictor)
    end do
    if (allocations_and_locks() < 0) print '(a)', 'skipped: counting allocations, under a sanitizer'
    call cohort_destroy(trainer)
    call cohort_destroy(resumed)
    call grids(path//achar(iachar('a') + me)//'.onnx')
  end subroutine

  subroutine grids(path)
    character(len=*), intent(in) :: path
    integer, parameter :: nx = 6, ny = 5
    character(len=*), parameter :: description = &
        '{"inputs": [{"name": "t", "shape": [2, 5], "standardize": "field"}, {"name": "p"}],'// &
        ' "outputs": [{"name": "q", "shape": 5}, {"name": "rain"}], "model": {"hidden": [8]}}'
    real(8), target :: t(0:nx + 1, 0:ny + 1, 5, 2), p(nx, ny), q(nx, 5, ny), rain(nx, ny)
    real(8), target :: trained(nx, 5, ny), column(5), drop
    integer, target :: whole(nx, ny)
    type(cohort_array) :: inputs(2), outputs(2), unset
    type(cohort_field), allocatable :: input_fields(:), output_fields(:)
    character(len=:), allocatable :: engine, reason
    type(cohort_trainer) :: trainer
    type(cohort_predictor) :: predictor
    integer :: i, j
    integer(c_int64_t) :: before
    call random_number(t)
    call random_number(p)
    call random_number(q)
    rain = p
    inputs = [cohort_array(t(1:nx, 1:ny, :, :)), cohort_array(p)]
    outputs = [cohort_array(q, sample_dim=[1, 3]), forwarded(rain)]
    call cohort_trainer_create(world, description, trainer)
    call cohort_trainer_train(trainer, inputs, outputs, sample_dim=[1, 2])
    call cohort_trainer_predict(trainer, inputs, outputs, sample_dim=[1, 2])
    trained = q
    call cohort_trainer_fields(trainer, input_fields, output_fields)
    call check(all(input_fields(1)%shape == [5, 2]), "shapes are in Fortran's order")
    call cohort_trainer_export_onnx(trainer, path)

    call cohort_predictor_create(predictor, path)
    call cohort_predictor_fields(predictor, input_fields, output_fields)
    call check(size(input_fields) == 2 .and. output_fields(2)%name == 'rain', 'the names')
    call check(size(input_fields(2)%shape) == 0 .and. input_fields(2)%dtype == cohort_float32, &
        'a scalar field')
    call cohort_predictor_engine(predictor, engine, reason)
    call check(engine == 'native' .and. index(reason, 'float32') > 0, 'the engine')
    q = 0
    before = allocations_and_locks()
    call cohort_predictor_predict(predictor, inputs, outputs, sample_dim=[1, 2])
    call check(allocations_and_locks() == before, 'a grid neither allocates nor locks')
    call check(all(abs(q - trained) < 1d-5), 'the exported model')
    do j = 1, ny
      do i = 1, nx
        call cohort_predictor_predict(predictor, &
            [cohort_array(t(i, j, :, :)), cohort_array(p(i, j))], &
            [cohort_array(column), cohort_array(drop)], cohort_one_sample)
        call check(all(column == q(i, :, j)) .and. drop == rain(i, j), "a grid has a column's bits")
      end do
    end do

    call cohort_predictor_predict(predictor, inputs, outputs, 1, stat, errmsg)
    call failed(cohort_error_argument, "cohort_predictor_predict: input 't' has the shape "// &
        '(5, 2), but its array is float64(6, 5, 5, 2) with sample_dim=1. It would fit with '// &
        'sample_dim=[1, 3] or sample_dim=[1, 2]')
    call cohort_predictor_predict(predictor, inputs, outputs, [1, 5], stat, errmsg)
    call failed(cohort_error_argument, 'counted from 1')
    call cohort_predictor_predict(predictor, [inputs(1), unset], outputs, [1, 2], stat, &
        errmsg)
    call failed(cohort_error_argument, 'inputs(2): ')
    whole = 1
    call cohort_predictor_predict(predictor, [inputs(1), cohort_array(whole)], outputs, [1, 2], &
        stat, errmsg)
    call failed(cohort_error_argument, "'p', which is int32(6, 5)")
    t(4, 2, 3, 2) = ieee_value(drop, ieee_quiet_nan)
    call cohort_trainer_train(trainer, inputs, outputs, [1, 2], stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, "cohort_trainer_train: input 't' has nan at (4, 2, 3, 2)")
    call cohort_destroy(trainer)
    call cohort_destroy(predictor)
    call cohort_predictor_fields(predictor, input_fields, output_fields, stat)
    call check(stat == cohort_error_handle .and. size(input_fields) == 0, 'no fields')
  end subroutine

  ! A program's own wrapper may pass on a scalar that is absent.
  type(cohort_array) function forwarded(x, sample_dim)
    real(8), intent(in), target :: x(:, :)
    integer, intent(in), optional :: sample_dim
    forwarded = cohort_array(x, sample_dim)
  end function

  subroutine optional_outputs(predictor, u, v, expected)
    type(cohort_predictor), intent(in) :: predictor
    real(8), intent(in), target :: u(4, 4), expected(4)
    real, intent(in), target :: v(4)
    real(8), target :: plain(4), listed(4), by_u(4, 4), by_v(4)
    type(cohort_array) :: inputs(2), slopes(2)
    inputs = [cohort_array(u), cohort_array(v)]
    slopes = [cohort_array(by_u), cohort_array(by_v)]
    call cohort_predictor_predict_with_gradient(predictor, inputs, plain, expected, slopes, 1)
    call cohort_predictor_predict_with_gradient(predictor, inputs, [cohort_array(listed)], &
        expected, slopes, 1)
    call check(all(abs(plain - expected) + abs(listed - expected) < 1d-3), 'outputs and gradients')
  end subroutine

  ! The arrays differ in type, so a variable of the module that threads shared would mix them up.
  subroutine threads_share_nothing(predictor, u, v, expected)
    type(cohort_predictor), intent(in) :: predictor
    real(8), intent(in), target :: u(:), expected
    real, intent(in), target :: v
    type(cohort_array) :: column(2)
    real(8) :: y
    integer :: i, status, wrong
    wrong = 0
    !$omp parallel do num_threads(4) private(column, y, status) reduction(+:wrong)
    do i = 1, 5000
      column(1) = cohort_array(u)
      column(2) = cohort_array(v)
      call cohort_predictor_predict(predictor, column, y, cohort_one_sample, status)
      if (status /= cohort_ok .or. y /= expected) wrong = wrong + 1
    end do
    call check(wrong == 0, 'threads predict at once')
  end subroutine

end module
