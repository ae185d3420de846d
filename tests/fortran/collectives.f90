module collectives
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_int64_t, c_ptr
  use checks
  implicit none
  private
  public :: test_collectives

contains

  subroutine test_collectives()
    type(cohort_future) :: future
    call groups()
    call blocks()
    call blocks(future)
    call blobs()
    call waiting_and_cancelling()
    call shared_memory()
  end subroutine

  subroutine waiting_and_cancelling()
    type(cohort_future) :: futures(3)
    type(cohort_group) :: own
    integer, asynchronous :: never, got
    integer :: which
    logical :: cancelled
    call cohort_group_duplicate(world, own)
    call cohort_group_set_timeout(own, 4000.5d0)
    call check(cohort_group_timeout(own) == 4000.5d0, 'the timeout of one group')
    call cohort_recv(own, never, cohort_any_source, tag=20, future=futures(1))
    call cohort_recv(own, got, cohort_any_source, tag=21, future=futures(3))
    call check(.not. cohort_wait_for(futures(1), 1d-2), 'the time runs out')
    call cohort_send(own, ranks, modulo(me + 1, ranks), tag=21)
    call cohort_wait_any(futures, which)
    call check(which == 3, 'wait_any counts from 1')
    call check(cohort_wait_for(futures(3), 0d0), 'the future is ready')
    call cohort_wait(futures(3))
    call cohort_cancel(futures(1), cancelled)
    call check(cancelled .and. got == ranks, 'only the other receive is cancelled')
    call cohort_destroy(futures(1))
    call cohort_wait_any(futures, which, stat, errmsg)
    call failed(cohort_error_argument, 'has none among 3')
    call check(which == 0, 'an error gives no index')
    call cohort_destroy(own)
  end subroutine

  subroutine groups()
    type(cohort_group) :: half, pair, copy
    integer :: members(3)
    call cohort_group_split(world, modulo(me, 2), -me, half)
    call check(cohort_group_translate(half, cohort_group_size(half) - 1, world) == modulo(me, 2), &
        'split and translate')
    members = [0, -1, 1]
    call cohort_group_subgroup(world, members(3:1:-2), pair)
    call check(cohort_group_is_null(pair) .eqv. me > 1, 'who is in a subgroup')
    if (me < 2) call check(cohort_group_rank(pair) == 1 - me, 'the order of a subgroup')
    call cohort_group_duplicate(world, copy)
    call check(cohort_group_local_rank(copy) == me, 'the local rank')
    call check(cohort_group_local_size(copy) == ranks, 'the local size')
    call check(.not. cohort_group_is_broken(copy), 'a new group works')

    call cohort_destroy(pair)
    pair = half
    call cohort_destroy(half)
    call cohort_destroy(copy)
    call cohort_barrier(half, stat=stat, errmsg=errmsg)
    call failed(cohort_error_handle, 'is null')
    call check(cohort_group_rank(pair, stat, errmsg) == -1, 'the rank in no group')
    call failed(cohort_error_handle, 'has been destroyed')
    call cohort_destroy(members, stat, errmsg)
    call failed(cohort_error_handle, 'not one handle')
  end subroutine

  ! Blocks if `future` is absent, which also tests that absence is passed on.
  subroutine blocks(future)
    type(cohort_future), intent(inout), optional :: future
    integer, asynchronous, target :: one, each(ranks), got(ranks), own(me)
    integer, asynchronous :: whole(ranks * (ranks - 1) / 2), from_each(me, ranks)
    integer, asynchronous, allocatable :: at_root(:), root_counts(:)
    real(8), asynchronous, target :: field(2, 3)
    integer :: counts(ranks), r
    counts = [(r, r=0, ranks - 1)]

    call cohort_barrier(world, future)
    call done()
    one = me
    call cohort_reduce(world, one, 1, cohort_max, future)
    call done()
    call check(one == merge(ranks - 1, me, me == 1), 'reduce')
    field = me
    one = me
    call cohort_broadcast_coalesced(world, [cohort_array(one), cohort_array(field(2, :))], 1, &
        bucket_bytes=20, future=future)
    call done()
    call check(one == 1 .and. all(field(2, :) == 1 .and. field(1, :) == me), 'broadcast_coalesced')
    call cohort_all_reduce_coalesced(world, [cohort_array(one), cohort_array(field)], future=future)
    call done()
    call check(one == ranks .and. all(field(1, :) == sum(counts)), 'all_reduce_coalesced')

    one = 10 + me
    if (me == 1) allocate (at_root(ranks))
    call cohort_gather(world, one, at_root, 1, future)
    call done()
    if (me == 1) at_root(:) = at_root + 1
    call cohort_scatter(world, at_root, one, 1, future)
    call done()
    call cohort_all_gather(world, one, got(ranks:1:-1), future)
    call done()
    call check(all(got == 10 + ranks - counts), 'gather, scatter and all_gather')
    call cohort_reduce_scatter(world, got, one, future=future)
    call done()
    call check(one == ranks * (10 + ranks - me), 'reduce_scatter')
    each = 10 * me + counts
    call cohort_all_to_all(world, each, got, future)
    call done()
    call check(all(got == 10 * counts + me), 'all_to_all')

    own = me
    if (me == 1) then
      deallocate (at_root)
      allocate (at_root(size(whole)))
      allocate (root_counts, source=counts)
    end if
    call cohort_gatherv(world, own, at_root, root_counts, 1, future)
    call done()
    if (me == 1) at_root(:) = 2 * at_root
    call cohort_scatterv(world, at_root, own, root_counts, 1, future)
    call done()
    call cohort_all_gatherv(world, own, whole, int(counts, c_int64_t), future)
    call done()
    call check(whole(1) == 2 .and. sum(whole) == 2 * sum(counts**2), 'the gathers with counts')
    call cohort_reduce_scatterv(world, whole, own, counts, cohort_average, future)
    call done()
    call check(all(own == 2 * me), 'reduce_scatterv')
    whole = me
    call cohort_all_to_allv(world, whole, from_each, counts, [(me, r=1, ranks)], future)
    call done()
    call check(all(from_each == spread(counts, 1, me)), 'all_to_allv')

    call cohort_gather(world, one, root=1, stat=stat, errmsg=errmsg)
    call failed(merge(cohort_error_argument, cohort_error_remote, me == 1), 'passes no array')
    call check(cohort_last_error_rank() == merge(-1, 1, me == 1), 'the rank to blame')
  contains
    subroutine done()
      if (present(future)) call cohort_wait(future)
    end subroutine
  end subroutine

  ! Empty for rank 0. The others end in a blank, which must survive.
  function text_of(r) result(text)
    integer, intent(in) :: r
    character(len=2 * r) :: text
    text = repeat(achar(64 + r)//' ', r)
  end function

  subroutine expect(bytes, r, claim)
    character(len=*), intent(in) :: bytes, claim
    integer, intent(in) :: r
    call check(len(bytes) == 2 * r .and. bytes == text_of(r), claim)
  end subroutine

  subroutine blobs()
    type(cohort_blob), allocatable :: list(:), received(:)
    character(len=:), allocatable :: bytes
    integer :: r, sender
    call cohort_gather_object(world, text_of(me), list, 1)
    call check(size(list) == merge(ranks, 0, me == 1), 'gather_object')
    call cohort_scatter_object_list(world, list, bytes, 1)
    call expect(bytes, me, 'scatter_object_list')
    if (me == 0) deallocate (list, bytes)
    call cohort_broadcast_object_list(world, list, 1)
    call cohort_broadcast_object(world, bytes, 1)
    call expect(bytes, 1, 'broadcast_object')
    call cohort_all_gather_object(world, text_of(me), received)
    do r = 1, ranks
      call expect(list(r)%bytes, r - 1, 'broadcast_object_list')
      call expect(received(r)%bytes, r - 1, 'all_gather_object')
    end do
    call cohort_all_to_all_object_list(world, list, received)
    call expect(received(ranks)%bytes, me, 'all_to_all_object_list')

    if (me == 1) call cohort_send_object(world, transfer([1.5d0, 2.5d0], repeat(' ', 16)), 0)
    if (me == 0) then
      call cohort_recv_object(world, bytes, cohort_any_source, sender=sender)
      call check(sender == 1 .and. all(transfer(bytes, [0d0]) == [1.5d0, 2.5d0]), 'recv_object')
    end if
    call cohort_all_to_all_object_list(world, list(2:), received, stat, errmsg)
    call failed(cohort_error_argument, 'one for each')
    call cohort_all_to_all_object_list(world, list(2:), received, stat)
    call check(stat == cohort_error_argument .and. size(received) == ranks, 'an error keeps all')
  end subroutine

  subroutine shared_memory()
    type(cohort_memory) :: memory
    type(c_ptr) :: address
    real(8), pointer :: field(:, :)
    call cohort_allocate_shared(world, 0d0, 20000_c_int64_t, address, memory)
    call c_f_pointer(address, field, [100, 200])
    field(100, 200) = 1
    call cohort_all_reduce(world, field)
    call check(sum(field) == ranks, 'shared memory')
    call cohort_destroy(memory)
    call cohort_allocate_shared(world, 'abc', 10_c_int64_t + me, address, memory, stat, errmsg)
    call failed(cohort_error_mismatch, 'int8[30]')
  end subroutine

end module
