! Cohort for Fortran 2018. docs/fortran.md is the manual, and cohort.h says what each call does.
!
! Arrays are used in place, whatever their rank and strides. Without `stat`, an error ends the job.
! With gfortran, pass a component as cells(:)%mass: cells%mass corrupts an allocatable or a pointer.
! Compile this with cohort_f08_glue.c, which has the bodies. It needs none of MPI's modules.
!
! `errmsg` and the other optional strings are declared type(*), because gfortran 12 crashes on a
! caller that passes its own optional string on to a bind(C) one.
!
! An array that is written or kept, but may be a list made in the call, cannot be intent(inout). It
! is asynchronous, so that the compiler still refuses a vector subscript, which would be a copy.
module cohort_f08
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: cohort_ok, cohort_error_argument, cohort_error_handle, cohort_error_state, &
      cohort_error_mismatch, cohort_error_remote, cohort_error_timeout, cohort_error_io, &
      cohort_error_decode, cohort_error_mpi, cohort_error_device, cohort_error_memory, &
      cohort_error_other, cohort_sum, cohort_product, cohort_min, cohort_max, cohort_average, &
      cohort_bit_and, cohort_bit_or, cohort_bit_xor, cohort_logical_and, cohort_logical_or, &
      cohort_logical_xor, cohort_cpu, cohort_cuda, cohort_any_source, cohort_float16, &
      cohort_bfloat16, cohort_replicated, cohort_per_rank, cohort_one_sample, &
      cohort_stop_exit_code, cohort_sigusr1, cohort_sigusr2, cohort_sigterm, cohort_sigint
  public :: cohort_runtime, cohort_group, cohort_future, cohort_memory, cohort_reducer, &
      cohort_optimizer, cohort_checkpointer, cohort_stop, cohort_trainer, cohort_predictor, &
      cohort_array, cohort_blob, cohort_runtime_options, cohort_reducer_options, &
      cohort_sgd_options, cohort_adam_options, cohort_adamw_options, cohort_adagrad_options, &
      cohort_checkpointer_options, cohort_predictor_options
  public :: cohort_destroy, cohort_abort, cohort_last_error_rank, cohort_cuda_device_count, &
      cohort_cuda_set_device, cohort_runtime_create, cohort_runtime_start, cohort_runtime_world, &
      cohort_runtime_group, cohort_group_rank, cohort_group_size, cohort_group_local_rank, &
      cohort_group_local_size, cohort_group_translate, cohort_group_split, cohort_group_subgroup, &
      cohort_group_duplicate, cohort_group_mpi_comm, cohort_barrier, cohort_broadcast, &
      cohort_all_reduce, cohort_reduce, cohort_broadcast_coalesced, cohort_all_reduce_coalesced, &
      cohort_all_gather, cohort_all_gatherv, cohort_gather, cohort_gatherv, cohort_scatter, &
      cohort_scatterv, cohort_reduce_scatter, cohort_reduce_scatterv, cohort_all_to_all, &
      cohort_all_to_allv, cohort_send, cohort_recv, cohort_wait, cohort_poll, &
      cohort_allocate_shared, cohort_reducer_create, cohort_reducer_begin, &
      cohort_reducer_begin_local, cohort_reducer_submit, cohort_reducer_finish, &
      cohort_reducer_fail, cohort_sgd_create, cohort_adam_create, cohort_adamw_create, &
      cohort_adagrad_create, cohort_optimizer_step, cohort_optimizer_lr, cohort_optimizer_set_lr, &
      cohort_clip_grad_norm, cohort_checkpointer_create, cohort_checkpointer_add_array, &
      cohort_checkpointer_add_optimizer, cohort_checkpointer_add_reducer, &
      cohort_checkpointer_save, cohort_checkpointer_load, cohort_stop_create, cohort_stop_raise, &
      cohort_stop_reset, cohort_trainer_create, cohort_trainer_fit_standardization, &
      cohort_trainer_train, cohort_trainer_evaluate, cohort_trainer_train_with_gradient, &
      cohort_trainer_predict, cohort_trainer_step_count, cohort_trainer_save, cohort_trainer_load, &
      cohort_trainer_publish, cohort_predictor_create, cohort_predictor_predict, &
      cohort_predictor_predict_with_gradient, cohort_predictor_step_count, cohort_predictor_load, &
      cohort_predictor_update, cohort_predictor_receive, cohort_version, cohort_group_is_null, &
      cohort_group_is_broken, cohort_ready, cohort_stop_agree, cohort_checkpointer_load_latest, &
      cohort_all_gather_object, cohort_gather_object, cohort_broadcast_object, &
      cohort_broadcast_object_list, cohort_scatter_object_list, cohort_all_to_all_object_list, &
      cohort_send_object, cohort_recv_object, cohort_reducer_gradient, cohort_trainer_lr, &
      cohort_trainer_set_lr, cohort_checkpointer_list, cohort_checkpointer_pin, &
      cohort_checkpointer_unpin, cohort_checkpointer_remove

  ! The values of `stat`.
  enum, bind(C)
    enumerator :: cohort_ok, cohort_error_argument, cohort_error_handle, cohort_error_state, &
        cohort_error_mismatch, cohort_error_remote, cohort_error_timeout, cohort_error_io, &
        cohort_error_decode, cohort_error_mpi, cohort_error_device, cohort_error_memory, &
        cohort_error_other
  end enum

  ! The values of `op`. It is a sum if absent.
  enum, bind(C)
    enumerator :: cohort_sum, cohort_product, cohort_min, cohort_max, cohort_average, &
        cohort_bit_and, cohort_bit_or, cohort_bit_xor, cohort_logical_and, cohort_logical_or, &
        cohort_logical_xor
  end enum

  integer(c_int), parameter :: cohort_cpu = 0, cohort_cuda = 1
  integer(c_int), parameter :: cohort_any_source = -1
  integer(c_int), parameter :: cohort_float16 = 10, cohort_bfloat16 = 11
  integer(c_int), parameter :: cohort_replicated = 0, cohort_per_rank = 1
  integer(c_int), parameter :: cohort_one_sample = -huge(0_c_int)
  integer(c_int), parameter :: cohort_stop_exit_code = 75
  ! For cohort_stop_create alone, which also takes the system's own numbers.
  integer(c_int), parameter :: cohort_sigusr1 = -1, cohort_sigusr2 = -2, cohort_sigterm = -3, &
      cohort_sigint = -4

  ! Handles. Copies refer to one object, which is destroyed once.
  type, bind(C) :: cohort_runtime
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_group
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_future
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_memory
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_reducer
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_optimizer
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_checkpointer
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_stop
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_trainer
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, bind(C) :: cohort_predictor
    type(c_ptr), private :: handle = c_null_ptr
  end type

  ! A reference to an array. One that was never set stands for no array.
  type, bind(C) :: cohort_array
    integer(c_int64_t), private :: mark = 7165064484295226721_c_int64_t
    integer(c_int64_t), private :: words(22) = 0
  end type

  ! Bytes in a list. They count as empty if they are not allocated.
  type :: cohort_blob
    character(len=:), allocatable :: bytes
  end type

  ! Options, to be made with keywords: cohort_adam_options(lr=1d-2, amsgrad=.true.).
  type, bind(C) :: cohort_runtime_options
    integer(c_size_t), private :: size = 0
    real(c_double) :: timeout = 1800, warn_after = 60
    integer(c_int64_t) :: max_message_bytes = 2**30
    type(c_ptr), private :: shared_memory_directory = c_null_ptr
    integer(c_int) :: shared_memory_ranks = 0
    logical(c_bool) :: shared_memory = .true., mpi_all_reduce = .false.
    logical(c_bool) :: progress_thread = .true., nccl = .true.
  end type

  type, bind(C) :: cohort_reducer_options
    integer(c_size_t), private :: size = 0
    integer(c_int64_t) :: bucket_bytes = 25 * 2**20, first_bucket_bytes = 2**20
    integer(c_int) :: compression = 0
    logical(c_bool) :: overlap = .true., gradient_as_bucket_view = .false.
  end type

  type, bind(C) :: cohort_sgd_options
    integer(c_size_t), private :: size = 0
    real(c_double) :: lr = 1d-3, momentum = 0, dampening = 0, weight_decay = 0
    logical(c_bool) :: nesterov = .false., maximize = .false.
  end type

  type, bind(C) :: cohort_adam_options
    integer(c_size_t), private :: size = 0
    real(c_double) :: lr = 1d-3, beta1 = 0.9d0, beta2 = 0.999d0, eps = 1d-8, weight_decay = 0
    logical(c_bool) :: amsgrad = .false., maximize = .false.
  end type

  type, bind(C) :: cohort_adamw_options
    integer(c_size_t), private :: size = 0
    real(c_double) :: lr = 1d-3, beta1 = 0.9d0, beta2 = 0.999d0, eps = 1d-8, weight_decay = 1d-2
    logical(c_bool) :: amsgrad = .false., maximize = .false.
  end type

  type, bind(C) :: cohort_adagrad_options
    integer(c_size_t), private :: size = 0
    real(c_double) :: lr = 1d-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0
    real(c_double) :: eps = 1d-10
    logical(c_bool) :: maximize = .false.
  end type

  type, bind(C) :: cohort_checkpointer_options
    integer(c_size_t), private :: size = 0
    integer(c_int) :: keep_last = 0
  end type

  type, bind(C) :: cohort_predictor_options
    integer(c_size_t), private :: size = 0
    integer(c_int) :: max_threads = 0
  end type

  ! Wraps a variable with the target attribute, to put it in a list, to give it a sample dimension
  ! of its own, or to say that it is on the GPU. Never pass an expression: it would be gone at once.
  interface cohort_array
    type(cohort_array) function cohort_wrap(x, sample_dim, device, stream) &
        bind(C, name='cohort_f08_array')
      import
      type(*), intent(in), target, asynchronous :: x(..)
      integer(c_int), intent(in), optional :: sample_dim, device
      type(c_ptr), intent(in), optional :: stream
    end function
  end interface

  ! Handles, the runtime and groups. A `comm` is a type(MPI_Comm) or an integer.
  interface
    ! Takes a handle of any kind, and makes it null.
    subroutine cohort_destroy(handle, stat, errmsg) bind(C, name='cohort_f08_destroy')
      import
      type(*), intent(inout) :: handle(..)
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_abort(message) bind(C, name='cohort_f08_abort')
      import
      character(kind=c_char, len=*), intent(in) :: message
    end subroutine

    integer(c_int) function cohort_last_error_rank() bind(C)
      import
    end function

    integer(c_int) function cohort_cuda_device_count() bind(C)
      import
    end function

    subroutine cohort_cuda_set_device(ordinal, stat, errmsg) &
        bind(C, name='cohort_f08_cuda_set_device')
      import
      integer(c_int), intent(in) :: ordinal
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_runtime_create(comm, runtime, options, stat, errmsg) &
        bind(C, name='cohort_f08_runtime_create')
      import
      type(*), intent(in) :: comm(..)
      type(cohort_runtime), intent(out) :: runtime
      type(cohort_runtime_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_runtime_start(runtime, options, stat, errmsg) &
        bind(C, name='cohort_f08_runtime_start')
      import
      type(cohort_runtime), intent(out) :: runtime
      type(cohort_runtime_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_runtime_world(runtime, group, stat, errmsg) &
        bind(C, name='cohort_f08_runtime_world')
      import
      type(cohort_runtime), intent(in) :: runtime
      type(cohort_group), intent(out) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_runtime_group(runtime, comm, group, stat, errmsg) &
        bind(C, name='cohort_f08_runtime_group')
      import
      type(cohort_runtime), intent(in) :: runtime
      type(*), intent(in) :: comm(..)
      type(cohort_group), intent(out) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    integer(c_int) function cohort_group_rank(group, stat, errmsg) &
        bind(C, name='cohort_f08_group_rank')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    integer(c_int) function cohort_group_size(group, stat, errmsg) &
        bind(C, name='cohort_f08_group_size')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    integer(c_int) function cohort_group_local_rank(group, stat, errmsg) &
        bind(C, name='cohort_f08_group_local_rank')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    integer(c_int) function cohort_group_local_size(group, stat, errmsg) &
        bind(C, name='cohort_f08_group_local_size')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    integer(c_int) function cohort_group_translate(group, rank, other, stat, errmsg) &
        bind(C, name='cohort_f08_group_translate')
      import
      type(cohort_group), intent(in) :: group, other
      integer(c_int), intent(in) :: rank
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    subroutine cohort_group_split(group, color, key, part, stat, errmsg) &
        bind(C, name='cohort_f08_group_split')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(in) :: color, key
      type(cohort_group), intent(out) :: part
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_group_subgroup(group, ranks, part, stat, errmsg) &
        bind(C, name='cohort_f08_group_subgroup')
      import
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(in) :: ranks(:)
      type(cohort_group), intent(out) :: part
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_group_duplicate(group, copy, stat, errmsg) &
        bind(C, name='cohort_f08_group_duplicate')
      import
      type(cohort_group), intent(in) :: group
      type(cohort_group), intent(out) :: copy
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_group_mpi_comm(group, comm, stat, errmsg) &
        bind(C, name='cohort_f08_group_mpi_comm')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(inout) :: comm(..)
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine
  end interface

  ! Collectives. With a `future`, the arrays must be variables with the asynchronous attribute.
  ! Arguments that only a root reads may be absent or unallocated on the other ranks.
  interface
    subroutine cohort_barrier(group, future, stat, errmsg) bind(C, name='cohort_f08_barrier')
      import
      type(cohort_group), intent(in) :: group
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_broadcast(group, data, root, future, stat, errmsg) &
        bind(C, name='cohort_f08_broadcast')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(inout), target, asynchronous :: data(..)
      integer(c_int), intent(in) :: root
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_reduce(group, data, op, future, stat, errmsg) &
        bind(C, name='cohort_f08_all_reduce')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(inout), target, asynchronous :: data(..)
      integer(c_int), intent(in), optional :: op
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reduce(group, data, root, op, future, stat, errmsg) &
        bind(C, name='cohort_f08_reduce')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(inout), target, asynchronous :: data(..)
      integer(c_int), intent(in) :: root
      integer(c_int), intent(in), optional :: op
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_broadcast_coalesced(group, arrays, root, bucket_bytes, future, stat, &
        errmsg) bind(C, name='cohort_f08_broadcast_coalesced')
      import
      type(cohort_group), intent(in) :: group
      type(*), target, asynchronous :: arrays(..)
      integer(c_int), intent(in) :: root
      integer(c_int), intent(in), optional :: bucket_bytes
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_reduce_coalesced(group, arrays, op, bucket_bytes, future, stat, &
        errmsg) bind(C, name='cohort_f08_all_reduce_coalesced')
      import
      type(cohort_group), intent(in) :: group
      type(*), target, asynchronous :: arrays(..)
      integer(c_int), intent(in), optional :: op, bucket_bytes
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_gather(group, input, output, future, stat, errmsg) &
        bind(C, name='cohort_f08_all_gather')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_gatherv(group, input, output, counts, future, stat, errmsg) &
        bind(C, name='cohort_f08_all_gatherv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(*), intent(in) :: counts(..)
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_gather(group, input, output, root, future, stat, errmsg) &
        bind(C, name='cohort_f08_gather')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous, optional :: output(..)
      integer(c_int), intent(in) :: root
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_gatherv(group, input, output, counts, root, future, stat, errmsg) &
        bind(C, name='cohort_f08_gatherv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous, optional :: output(..)
      type(*), intent(in), optional :: counts(..)
      integer(c_int), intent(in) :: root
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_scatter(group, input, output, root, future, stat, errmsg) &
        bind(C, name='cohort_f08_scatter')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous, optional :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      integer(c_int), intent(in) :: root
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_scatterv(group, input, output, counts, root, future, stat, errmsg) &
        bind(C, name='cohort_f08_scatterv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous, optional :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(*), intent(in), optional :: counts(..)
      integer(c_int), intent(in) :: root
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reduce_scatter(group, input, output, op, future, stat, errmsg) &
        bind(C, name='cohort_f08_reduce_scatter')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      integer(c_int), intent(in), optional :: op
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reduce_scatterv(group, input, output, counts, op, future, stat, &
        errmsg) bind(C, name='cohort_f08_reduce_scatterv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(*), intent(in) :: counts(..)
      integer(c_int), intent(in), optional :: op
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_to_all(group, input, output, future, stat, errmsg) &
        bind(C, name='cohort_f08_all_to_all')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_all_to_allv(group, input, output, send_counts, recv_counts, future, &
        stat, errmsg) bind(C, name='cohort_f08_all_to_allv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: input(..)
      type(*), intent(inout), target, asynchronous :: output(..)
      type(*), intent(in) :: send_counts(..), recv_counts(..)
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_send(group, data, destination, tag, future, stat, errmsg) &
        bind(C, name='cohort_f08_send')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in), target, asynchronous :: data(..)
      integer(c_int), intent(in) :: destination
      integer(c_int), intent(in), optional :: tag
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_recv(group, data, source, tag, sender, future, stat, errmsg) &
        bind(C, name='cohort_f08_recv')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(inout), target, asynchronous :: data(..)
      integer(c_int), intent(in) :: source
      integer(c_int), intent(in), optional :: tag
      integer(c_int), intent(out), optional :: sender
      type(cohort_future), intent(out), optional :: future
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_wait(future, sender, stat, errmsg) bind(C, name='cohort_f08_wait')
      import
      type(cohort_future), intent(inout) :: future
      integer(c_int), intent(out), optional :: sender
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_poll(stat, errmsg) bind(C, name='cohort_f08_poll')
      import
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    ! The elements have the type of `mold`. Pass `data` to c_f_pointer.
    subroutine cohort_allocate_shared(group, mold, count, data, memory, stat, errmsg) &
        bind(C, name='cohort_f08_allocate_shared')
      import
      type(cohort_group), intent(in) :: group
      type(*), intent(in) :: mold(..)
      integer(c_int64_t), intent(in) :: count
      type(c_ptr), intent(out) :: data
      type(cohort_memory), intent(out) :: memory
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine
  end interface

  ! The reducer and optimizers. Those that are created keep their arrays, which must be variables
  ! with the target attribute.
  interface
    subroutine cohort_reducer_create(group, gradients, reducer, options, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_create')
      import
      type(cohort_group), intent(in) :: group
      type(*), target, asynchronous :: gradients(..)
      type(cohort_reducer), intent(out) :: reducer
      type(cohort_reducer_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    ! `index` counts from 1. With gradient_as_bucket_view, pass `data` to c_f_pointer.
    subroutine cohort_reducer_gradient(reducer, index, data, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_gradient')
      import
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(in) :: index
      type(c_ptr), intent(out) :: data
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reducer_begin(reducer, sample_count, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_begin')
      import
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(in), optional :: sample_count
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reducer_begin_local(reducer, sample_count, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_begin_local')
      import
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(in), optional :: sample_count
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    ! `index` counts from 1.
    subroutine cohort_reducer_submit(reducer, index, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_submit')
      import
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(in) :: index
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reducer_finish(reducer, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_finish')
      import
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_reducer_fail(reducer, reason, stat, errmsg) &
        bind(C, name='cohort_f08_reducer_fail')
      import
      type(cohort_reducer), intent(in) :: reducer
      character(kind=c_char, len=*), intent(in) :: reason
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_sgd_create(parameters, optimizer, options, stat, errmsg) &
        bind(C, name='cohort_f08_sgd_create')
      import
      type(*), target, asynchronous :: parameters(..)
      type(cohort_optimizer), intent(out) :: optimizer
      type(cohort_sgd_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_adam_create(parameters, optimizer, options, stat, errmsg) &
        bind(C, name='cohort_f08_adam_create')
      import
      type(*), target, asynchronous :: parameters(..)
      type(cohort_optimizer), intent(out) :: optimizer
      type(cohort_adam_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_adamw_create(parameters, optimizer, options, stat, errmsg) &
        bind(C, name='cohort_f08_adamw_create')
      import
      type(*), target, asynchronous :: parameters(..)
      type(cohort_optimizer), intent(out) :: optimizer
      type(cohort_adamw_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_adagrad_create(parameters, optimizer, options, stat, errmsg) &
        bind(C, name='cohort_f08_adagrad_create')
      import
      type(*), target, asynchronous :: parameters(..)
      type(cohort_optimizer), intent(out) :: optimizer
      type(cohort_adagrad_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_optimizer_step(optimizer, gradients, stat, errmsg) &
        bind(C, name='cohort_f08_optimizer_step')
      import
      type(cohort_optimizer), intent(in) :: optimizer
      type(*), intent(in), target :: gradients(..)
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    real(c_double) function cohort_optimizer_lr(optimizer, stat, errmsg) &
        bind(C, name='cohort_f08_optimizer_lr')
      import
      type(cohort_optimizer), intent(in) :: optimizer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    subroutine cohort_optimizer_set_lr(optimizer, lr, stat, errmsg) &
        bind(C, name='cohort_f08_optimizer_set_lr')
      import
      type(cohort_optimizer), intent(in) :: optimizer
      real(c_double), intent(in) :: lr
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_clip_grad_norm(gradients, max_norm, norm, stat, errmsg) &
        bind(C, name='cohort_f08_clip_grad_norm')
      import
      type(*), target, asynchronous :: gradients(..)
      real(c_double), intent(in) :: max_norm
      real(c_double), intent(out), optional :: norm
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine
  end interface

  ! Checkpoints and the stop request.
  interface
    subroutine cohort_checkpointer_create(group, directory, checkpointer, options, stat, &
        errmsg) bind(C, name='cohort_f08_checkpointer_create')
      import
      type(cohort_group), intent(in) :: group
      character(kind=c_char, len=*), intent(in) :: directory
      type(cohort_checkpointer), intent(out) :: checkpointer
      type(cohort_checkpointer_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    ! It keeps the array, which must have the target attribute.
    subroutine cohort_checkpointer_add_array(checkpointer, name, array, scope, stat, &
        errmsg) bind(C, name='cohort_f08_checkpointer_add_array')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: name
      type(*), intent(inout), target :: array(..)
      integer(c_int), intent(in), optional :: scope
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_add_optimizer(checkpointer, name, optimizer, scope, stat, &
        errmsg) bind(C, name='cohort_f08_checkpointer_add_optimizer')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: name
      type(cohort_optimizer), intent(in) :: optimizer
      integer(c_int), intent(in), optional :: scope
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_add_reducer(checkpointer, name, reducer, scope, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_add_reducer')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: name
      type(cohort_reducer), intent(in) :: reducer
      integer(c_int), intent(in), optional :: scope
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_save(checkpointer, tag, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_save')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: tag
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_load(checkpointer, tag, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_load')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: tag
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_pin(checkpointer, tag, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_pin')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: tag
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_unpin(checkpointer, tag, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_unpin')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: tag
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_checkpointer_remove(checkpointer, tag, stat, errmsg) &
        bind(C, name='cohort_f08_checkpointer_remove')
      import
      type(cohort_checkpointer), intent(in) :: checkpointer
      character(kind=c_char, len=*), intent(in) :: tag
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_stop_create(request, signals, stat, errmsg) &
        bind(C, name='cohort_f08_stop_create')
      import
      type(cohort_stop), intent(out) :: request
      integer(c_int), intent(in), optional :: signals(:)
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_stop_raise(request, stat, errmsg) bind(C, name='cohort_f08_stop_raise')
      import
      type(cohort_stop), intent(in) :: request
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_stop_reset(request, stat, errmsg) bind(C, name='cohort_f08_stop_reset')
      import
      type(cohort_stop), intent(in) :: request
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine
  end interface

  ! Trainer and predictor. `sample_dim` counts from 1, or back from -1, in each array that does not
  ! have its own.
  interface
    ! `comm` may also be a type(cohort_group).
    subroutine cohort_trainer_create(comm, description, trainer, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_create')
      import
      type(*), intent(in) :: comm(..)
      character(kind=c_char, len=*), intent(in) :: description
      type(cohort_trainer), intent(out) :: trainer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_fit_standardization(trainer, inputs, targets, sample_dim, stat, &
        errmsg) bind(C, name='cohort_f08_trainer_fit_standardization')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(*), intent(in), target :: inputs(..)
      type(*), intent(in), target, optional :: targets(..)
      integer(c_int), intent(in) :: sample_dim
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_train(trainer, inputs, targets, sample_dim, loss, stat, &
        errmsg) bind(C, name='cohort_f08_trainer_train')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(*), intent(in), target :: inputs(..), targets(..)
      integer(c_int), intent(in) :: sample_dim
      real(c_double), intent(out), optional :: loss
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_evaluate(trainer, inputs, targets, sample_dim, loss, stat, &
        errmsg) bind(C, name='cohort_f08_trainer_evaluate')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(*), intent(in), target :: inputs(..), targets(..)
      integer(c_int), intent(in) :: sample_dim
      real(c_double), intent(out) :: loss
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_train_with_gradient(trainer, inputs, output_gradients, sample_dim, &
        stat, errmsg) bind(C, name='cohort_f08_trainer_train_with_gradient')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(*), intent(in), target :: inputs(..), output_gradients(..)
      integer(c_int), intent(in) :: sample_dim
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_predict(trainer, inputs, outputs, sample_dim, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_predict')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(*), intent(in), target :: inputs(..)
      type(*), target, asynchronous :: outputs(..)
      integer(c_int), intent(in) :: sample_dim
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    integer(c_int64_t) function cohort_trainer_step_count(trainer, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_step_count')
      import
      type(cohort_trainer), intent(in) :: trainer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    real(c_double) function cohort_trainer_lr(trainer, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_lr')
      import
      type(cohort_trainer), intent(in) :: trainer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    subroutine cohort_trainer_set_lr(trainer, lr, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_set_lr')
      import
      type(cohort_trainer), intent(in) :: trainer
      real(c_double), intent(in) :: lr
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_save(trainer, path, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_save')
      import
      type(cohort_trainer), intent(in) :: trainer
      character(kind=c_char, len=*), intent(in) :: path
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_load(trainer, path, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_load')
      import
      type(cohort_trainer), intent(in) :: trainer
      character(kind=c_char, len=*), intent(in) :: path
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_trainer_publish(trainer, group, root, stat, errmsg) &
        bind(C, name='cohort_f08_trainer_publish')
      import
      type(cohort_trainer), intent(in) :: trainer
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(in) :: root
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_predictor_create(predictor, path, options, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_create')
      import
      type(cohort_predictor), intent(out) :: predictor
      type(*), intent(in), optional :: path(..)
      type(cohort_predictor_options), intent(in), optional :: options
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_predictor_predict(predictor, inputs, outputs, sample_dim, stat, &
        errmsg) bind(C, name='cohort_f08_predictor_predict')
      import
      type(cohort_predictor), intent(in) :: predictor
      type(*), intent(in), target :: inputs(..)
      type(*), target, asynchronous :: outputs(..)
      integer(c_int), intent(in) :: sample_dim
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_predictor_predict_with_gradient(predictor, inputs, outputs, &
        output_gradients, input_gradients, sample_dim, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_predict_with_gradient')
      import
      type(cohort_predictor), intent(in) :: predictor
      type(*), intent(in), target :: inputs(..), output_gradients(..)
      type(*), target, asynchronous, optional :: outputs(..)
      type(*), target, asynchronous :: input_gradients(..)
      integer(c_int), intent(in) :: sample_dim
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    integer(c_int64_t) function cohort_predictor_step_count(predictor, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_step_count')
      import
      type(cohort_predictor), intent(in) :: predictor
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end function

    subroutine cohort_predictor_load(predictor, path, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_load')
      import
      type(cohort_predictor), intent(in) :: predictor
      character(kind=c_char, len=*), intent(in) :: path
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_predictor_update(predictor, trainer, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_update')
      import
      type(cohort_predictor), intent(in) :: predictor
      type(cohort_trainer), intent(in) :: trainer
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    subroutine cohort_predictor_receive(predictor, group, root, stat, errmsg) &
        bind(C, name='cohort_f08_predictor_receive')
      import
      type(cohort_predictor), intent(in) :: predictor
      type(cohort_group), intent(in) :: group
      integer(c_int), intent(in) :: root
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine
  end interface

  ! The rest has default logicals or allocatable strings, which C cannot take.

  type, bind(C) :: raw_blob
    type(c_ptr) :: data = c_null_ptr
    integer(c_int64_t) :: size = 0
  end type

  interface
    subroutine finish(status, stat, errmsg) bind(C, name='cohort_f08_finish')
      import
      integer(c_int), value :: status
      integer(c_int), intent(out), optional :: stat
      type(*), intent(inout), optional :: errmsg(..)
    end subroutine

    type(c_ptr) function c_version() bind(C, name='cohort_version')
      import
    end function

    integer(c_size_t) function c_strlen(text) bind(C, name='strlen')
      import
      type(c_ptr), value :: text
    end function

    integer(c_int) function c_destroy(handle) bind(C, name='cohort_destroy')
      import
      type(c_ptr), value :: handle
    end function

    integer(c_int) function c_ready(future, ready) bind(C, name='cohort_ready')
      import
      type(c_ptr), value :: future
      logical(c_bool), intent(inout) :: ready
    end function

    integer(c_int) function c_is_broken(group, broken) bind(C, name='cohort_group_is_broken')
      import
      type(c_ptr), value :: group
      logical(c_bool), intent(inout) :: broken
    end function

    integer(c_int) function c_stop_agree(request, group, stopping) bind(C, name='cohort_stop_agree')
      import
      type(c_ptr), value :: request, group
      logical(c_bool), intent(inout) :: stopping
    end function

    integer(c_int) function c_load_latest(checkpointer, found) &
        bind(C, name='cohort_checkpointer_load_latest')
      import
      type(c_ptr), value :: checkpointer
      logical(c_bool), intent(inout) :: found
    end function

    integer(c_int) function c_list(checkpointer, tags) bind(C, name='cohort_checkpointer_list')
      import
      type(c_ptr), value :: checkpointer
      type(c_ptr), intent(out) :: tags
    end function

    integer(c_int) function c_blobs_get(blobs, list, count) bind(C, name='cohort_blobs_get')
      import
      type(c_ptr), value :: blobs
      type(c_ptr), intent(out) :: list
      integer(c_int64_t), intent(out) :: count
    end function

    integer(c_int) function c_all_gather_object(group, blob, received) &
        bind(C, name='cohort_all_gather_object')
      import
      type(c_ptr), value :: group
      type(raw_blob), value :: blob
      type(c_ptr), intent(out) :: received
    end function

    integer(c_int) function c_gather_object(group, blob, root, received) &
        bind(C, name='cohort_gather_object')
      import
      type(c_ptr), value :: group
      type(raw_blob), value :: blob
      integer(c_int), value :: root
      type(c_ptr), intent(out) :: received
    end function

    integer(c_int) function c_broadcast_object_list(group, list, count, root, received) &
        bind(C, name='cohort_broadcast_object_list')
      import
      type(c_ptr), value :: group
      type(raw_blob), intent(in) :: list(*)
      integer(c_int64_t), value :: count
      integer(c_int), value :: root
      type(c_ptr), intent(out) :: received
    end function

    integer(c_int) function c_all_to_all_object_list(group, list, count, received) &
        bind(C, name='cohort_all_to_all_object_list')
      import
      type(c_ptr), value :: group
      type(raw_blob), intent(in) :: list(*)
      integer(c_int64_t), value :: count
      type(c_ptr), intent(out) :: received
    end function

    integer(c_int) function c_send_object(group, blob, destination, tag) &
        bind(C, name='cohort_send_object')
      import
      type(c_ptr), value :: group
      type(raw_blob), value :: blob
      integer(c_int), value :: destination, tag
    end function

    integer(c_int) function c_recv_object(group, source, tag, sender, received) &
        bind(C, name='cohort_recv_object')
      import
      type(c_ptr), value :: group
      integer(c_int), value :: source, tag
      integer(c_int), intent(out), optional :: sender
      type(c_ptr), intent(out) :: received
    end function
  end interface
  procedure(c_gather_object), bind(C, name='cohort_broadcast_object') :: c_broadcast_object
  procedure(c_broadcast_object_list), bind(C, name='cohort_scatter_object_list') :: &
      c_scatter_object_list

contains

  function cohort_version() result(version)
    character(len=:), allocatable :: version
    call copy_bytes(raw_blob(c_version(), c_strlen(c_version())), version)
  end function

  ! True on the ranks that cohort_group_subgroup has left out.
  elemental logical function cohort_group_is_null(group)
    type(cohort_group), intent(in) :: group
    cohort_group_is_null = .not. c_associated(group%handle)
  end function

  logical function cohort_group_is_broken(group, stat, errmsg)
    type(cohort_group), intent(in) :: group
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    logical(c_bool) :: answer
    answer = .false.
    call finish(c_is_broken(group%handle, answer), stat, errmsg)
    cohort_group_is_broken = answer
  end function

  logical function cohort_ready(future, stat, errmsg)
    type(cohort_future), intent(in) :: future
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    logical(c_bool) :: answer
    answer = .false.
    call finish(c_ready(future%handle, answer), stat, errmsg)
    cohort_ready = answer
  end function

  subroutine cohort_stop_agree(request, group, stopping, stat, errmsg)
    type(cohort_stop), intent(in) :: request
    type(cohort_group), intent(in) :: group
    logical, intent(out) :: stopping
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    logical(c_bool) :: answer
    answer = .false.
    call finish(c_stop_agree(request%handle, group%handle, answer), stat, errmsg)
    stopping = answer
  end subroutine

  subroutine cohort_checkpointer_load_latest(checkpointer, found, stat, errmsg)
    type(cohort_checkpointer), intent(in) :: checkpointer
    logical, intent(out), optional :: found
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    logical(c_bool) :: answer
    answer = .false.
    call finish(c_load_latest(checkpointer%handle, answer), stat, errmsg)
    if (present(found)) found = answer
  end subroutine

  subroutine cohort_checkpointer_list(checkpointer, tags, stat, errmsg)
    type(cohort_checkpointer), intent(in) :: checkpointer
    type(cohort_blob), allocatable, intent(inout) :: tags(:)
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(c_ptr) :: blobs
    call finish(c_list(checkpointer%handle, blobs), stat, errmsg)
    call take_all(blobs, tags)
  end subroutine

  ! Blobs keep every byte, trailing blanks included. Element r + 1 of a list belongs to rank r. An
  ! error leaves the results as they were.

  subroutine cohort_all_gather_object(group, bytes, received, stat, errmsg)
    type(cohort_group), intent(in) :: group
    character(len=*), intent(in), target :: bytes
    type(cohort_blob), allocatable, intent(inout) :: received(:)
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(c_ptr) :: blobs
    call finish(c_all_gather_object(group%handle, lend(bytes), blobs), stat, errmsg)
    call take_all(blobs, received)
  end subroutine

  subroutine cohort_gather_object(group, bytes, received, root, stat, errmsg)
    type(cohort_group), intent(in) :: group
    character(len=*), intent(in), target :: bytes
    type(cohort_blob), allocatable, intent(inout) :: received(:)
    integer(c_int), intent(in) :: root
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(c_ptr) :: blobs
    call finish(c_gather_object(group%handle, lend(bytes), root, blobs), stat, errmsg)
    call take_all(blobs, received)
  end subroutine

  subroutine cohort_broadcast_object(group, bytes, root, stat, errmsg)
    type(cohort_group), intent(in) :: group
    character(len=:), allocatable, intent(inout), target :: bytes
    integer(c_int), intent(in) :: root
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(raw_blob) :: blob
    type(c_ptr) :: blobs
    if (allocated(bytes)) blob = lend(bytes)
    call finish(c_broadcast_object(group%handle, blob, root, blobs), stat, errmsg)
    call take_one(blobs, bytes)
  end subroutine

  subroutine cohort_broadcast_object_list(group, list, root, stat, errmsg)
    type(cohort_group), intent(in) :: group
    type(cohort_blob), allocatable, intent(inout), target :: list(:)
    integer(c_int), intent(in) :: root
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(raw_blob), allocatable :: raw(:)
    type(c_ptr) :: blobs
    call lend_all(list, raw)
    call finish(c_broadcast_object_list(group%handle, raw, size(raw, kind=c_int64_t), root, &
        blobs), stat, errmsg)
    call take_all(blobs, list)
  end subroutine

  subroutine cohort_scatter_object_list(group, list, received, root, stat, errmsg)
    type(cohort_group), intent(in) :: group
    type(cohort_blob), intent(in), target, optional :: list(:)
    character(len=:), allocatable, intent(inout) :: received
    integer(c_int), intent(in) :: root
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(raw_blob), allocatable :: raw(:)
    type(c_ptr) :: blobs
    call lend_all(list, raw)
    call finish(c_scatter_object_list(group%handle, raw, size(raw, kind=c_int64_t), root, blobs), &
        stat, errmsg)
    call take_one(blobs, received)
  end subroutine

  subroutine cohort_all_to_all_object_list(group, list, received, stat, errmsg)
    type(cohort_group), intent(in) :: group
    type(cohort_blob), intent(in), target :: list(:)
    type(cohort_blob), allocatable, intent(inout) :: received(:)
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(raw_blob), allocatable :: raw(:)
    type(c_ptr) :: blobs
    call lend_all(list, raw)
    call finish(c_all_to_all_object_list(group%handle, raw, size(raw, kind=c_int64_t), blobs), &
        stat, errmsg)
    call take_all(blobs, received)
  end subroutine

  subroutine cohort_send_object(group, bytes, destination, tag, stat, errmsg)
    type(cohort_group), intent(in) :: group
    character(len=*), intent(in), target :: bytes
    integer(c_int), intent(in) :: destination
    integer(c_int), intent(in), optional :: tag
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    call finish(c_send_object(group%handle, lend(bytes), destination, or_zero(tag)), stat, errmsg)
  end subroutine

  subroutine cohort_recv_object(group, received, source, tag, sender, stat, errmsg)
    type(cohort_group), intent(in) :: group
    character(len=:), allocatable, intent(inout) :: received
    integer(c_int), intent(in) :: source
    integer(c_int), intent(in), optional :: tag
    integer(c_int), intent(out), optional :: sender
    integer(c_int), intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(c_ptr) :: blobs
    call finish(c_recv_object(group%handle, source, or_zero(tag), sender, blobs), stat, errmsg)
    call take_one(blobs, received)
  end subroutine

  integer(c_int) function or_zero(tag)
    integer(c_int), intent(in), optional :: tag
    or_zero = 0
    if (present(tag)) or_zero = tag
  end function

  type(raw_blob) function lend(bytes)
    character(len=*), intent(in), target :: bytes
    lend = raw_blob(c_null_ptr, len(bytes, c_int64_t))
    if (lend%size > 0) lend%data = c_loc(bytes(1:1))
  end function

  subroutine lend_all(list, raw)
    type(cohort_blob), intent(in), target, optional :: list(:)
    type(raw_blob), allocatable, intent(out) :: raw(:)
    integer :: i, count
    count = 0
    if (present(list)) count = size(list)
    allocate (raw(count))
    do i = 1, count
      if (allocated(list(i)%bytes)) raw(i) = lend(list(i)%bytes)
    end do
  end subroutine

  subroutine copy_bytes(blob, bytes)
    type(raw_blob), intent(in) :: blob
    character(len=:), allocatable, intent(out) :: bytes
    character(len=blob%size), pointer :: source
    call c_f_pointer(blob%data, source)
    bytes = source
  end subroutine

  ! Each replaces its result with what a call has received, unless that has failed.

  subroutine take_all(blobs, list)
    type(c_ptr), intent(in) :: blobs
    type(cohort_blob), allocatable, intent(inout) :: list(:)
    type(raw_blob), pointer :: raw(:)
    type(c_ptr) :: first
    integer(c_int64_t) :: count, i
    if (.not. c_associated(blobs)) return
    call finish(c_blobs_get(blobs, first, count))
    if (allocated(list)) deallocate (list)
    allocate (list(count))
    nullify (raw)
    if (count > 0) call c_f_pointer(first, raw, [count])
    do i = 1, count
      call copy_bytes(raw(i), list(i)%bytes)
    end do
    call finish(c_destroy(blobs))
  end subroutine

  subroutine take_one(blobs, bytes)
    type(c_ptr), intent(in) :: blobs
    character(len=:), allocatable, intent(inout) :: bytes
    type(cohort_blob), allocatable :: list(:)
    call take_all(blobs, list)
    if (allocated(list)) call move_alloc(list(1)%bytes, bytes)
  end subroutine

end module
