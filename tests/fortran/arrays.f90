! How each kind of array reaches the library. Compilers differ here, and have had bugs.
module arrays
  use, intrinsic :: iso_c_binding, only: c_bool, c_intptr_t, c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: compiler_version, int8, int16, int64
  use checks
  implicit none
  private
  public :: test_arrays

  type :: cell
    integer :: id = -1
    real(8) :: mass = -1, velocity(2) = -1
    complex(8) :: phase = -1
  end type

  type :: awkward
    real(8) :: mass = 0
    complex(8) :: phase = 0
  end type

contains

  subroutine test_arrays()
    call addresses()
    call components_of_allocatables()
    call sections()
    call written_after_the_call()
    call expressions_with_a_future()
    call components_by_reference()
    call lists_from_intrinsics()
    call assumed_rank([me, 10 * me])
    call assumed_rank(me)
    call types()
    call logicals_are_not_added()
    call strings()
    call empty_arrays()
    call refusals()
  end subroutine

  subroutine lies_at(array, address, claim)
    type(cohort_array), intent(in) :: array
    type(c_ptr), intent(in) :: address
    character(len=*), intent(in) :: claim
    integer(c_intptr_t) :: words(2)
    words = transfer(array, words, 2)
    call check(words(2) == transfer(address, words(2)), 'the address of '//claim)
  end subroutine

  subroutine addresses()
    real(8), target :: a(5, 4), scalar
    real(8), allocatable, target :: shifted(:, :)
    type(cell), target :: cells(4), grid(3, 3)
    a = 0
    scalar = 0
    allocate (shifted(-1:2, 0:3), source=0d0)
    call lies_at(cohort_array(a), c_loc(a), 'a whole array')
    call lies_at(cohort_array(scalar), c_loc(scalar), 'a scalar')
    call lies_at(cohort_array(a(2:5:2, 4:1:-1)), c_loc(a(2, 4)), 'a section')
    call lies_at(cohort_array(shifted(1, :)), c_loc(shifted(1, 0)), 'a row')
    call lies_at(cohort_component(cells, cells(1)%mass), c_loc(cells(1)%mass), 'a component')
    call lies_at(cohort_component(grid(2:, ::2), grid(2, 1)%velocity(2)), &
        c_loc(grid(2, 1)%velocity(2)), 'a part of a component')
    call through_a_dummy(a(5:1:-2, 2:), c_loc(a(3, 3)))
  contains
    subroutine through_a_dummy(x, address)
      real(8), intent(in), target :: x(:, :)
      type(c_ptr), intent(in) :: address
      call lies_at(cohort_array(x(2:, 2:)), address, 'a section of a section')
    end subroutine
  end subroutine

  subroutine components_of_allocatables()
    type :: site
      real(8) :: area = 0, mass = 0
      character(len=8) :: name = ''
    end type
    type :: mesh
      type(site), allocatable :: sites(:)
    end type
    type(site), allocatable :: sites(:)
    type(mesh) :: state
    allocate (sites(3), state%sites(3))
    sites%mass = 1
    state%sites%mass = 2
    if (me == 0) sites%name = 'root'
    call cohort_all_reduce(world, sites%mass)
    call cohort_all_reduce(world, state%sites%mass)
    call cohort_broadcast(world, sites%name, 0)
    call check(all(sites%mass == ranks .and. sites%area == 0), 'a component of an allocatable')
    call check(all(state%sites%mass == 2 * ranks), 'the same within a derived type')
    call check(all(sites%name == 'root'), 'a character component')
  end subroutine

  subroutine sections()
    integer :: a(5, 4, 3), expected(5, 4, 3), flat(6), deep(2, 1, 2, 1, 2, 1, 2), i
    type(cell) :: cells(4)
    a = reshape([(i + 100 * me, i=1, size(a))], shape(a))
    expected = a
    expected(5:1:-2, 2:3, ::2) = a(5:1:-2, 2:3, ::2) + 100 * (ranks - 1 - me)
    call cohort_all_reduce(world, a(5:1:-2, 2:3, ::2), cohort_max)
    call check(all(a == expected), 'only the section is reduced')

    ! Elements travel in Fortran's order, whatever the shapes on the two sides.
    if (me == 0) call cohort_broadcast(world, a(4:2:-2, 1:3, 2), 0)
    if (me /= 0) call cohort_broadcast(world, flat, 0)
    if (me /= 0) call check(all(flat == [24, 22, 29, 27, 34, 32]), 'the order of elements')

    deep = 1
    call cohort_all_reduce(world, deep(:, :, 2:1:-1, :, :, :, 2:))
    call check(sum(deep) == 8 + 8 * ranks, 'seven dimensions')

    cells%velocity(2) = [1, 2, 3, 4]
    cells%phase = (1, 2)
    call cohort_all_reduce(world, cells(4:2:-2)%velocity(2))
    call cohort_all_reduce(world, cells%phase)
    call check(all(cells%velocity(2) == [1, 2 * ranks, 3, 4 * ranks]), 'a component')
    call check(all(cells%phase == ranks * (1, 2)), 'a complex component')
    call check(all(cells%velocity(1) == -1 .and. cells%mass == -1), 'the other components')
  end subroutine

  ! Nothing is sent until the receives have returned, so a temporary would be gone by then.
  subroutine written_after_the_call()
    type(cell), asynchronous, target :: cells(3)
    type(cohort_array) :: masses
    real(8), asynchronous :: a(3, 3)
    type(cohort_future) :: first, second
    integer :: sender
    a = 0
    sender = 0
    masses = cohort_component(cells, cells(1)%mass)
    call cohort_recv(world, masses, cohort_any_source, 1, sender, first)
    call check(sender == -1, 'no sender before the wait')
    call cohort_recv(world, a(2, 3:1:-1), modulo(me - 1, ranks), 2, future=second)
    call check(.not. cohort_ready(first), 'a receive waits for its send')
    call cohort_barrier(world)
    call cohort_send(world, [1d0, 2d0, 3d0], modulo(me + 1, ranks), 1)
    call cohort_send(world, [4d0, 5d0, 6d0], modulo(me + 1, ranks), 2)
    call cohort_poll()
    call cohort_wait(first, sender)
    call cohort_wait(second)
    call check(all(cells%mass == [1, 2, 3]) .and. sender == modulo(me - 1, ranks), 'a component')
    call check(all(a(2, :) == [6, 5, 4]) .and. sum(a) == 15, 'a row')
  end subroutine

  ! So large that the send reads its input only when the receive has come.
  subroutine expressions_with_a_future()
    real(8), allocatable :: x(:, :), received(:, :), litter(:, :)
    type(cohort_future) :: future, stale
    integer :: i
    allocate (x(3, 200000), received(3, 200000))
    do i = 1, size(x, 2)
      x(:, i) = 3 * i + [0, 1, 2]
    end do
    call cohort_send(world, 2 * x, modulo(me + 1, ranks), future=future)
    allocate (litter, mold=x)  ! Where the temporary was.
    litter(:, :) = -x
    call cohort_barrier(world)
    call cohort_recv(world, received, modulo(me - 1, ranks))
    stale = future
    call cohort_wait(future)
    call check(all(received == -2 * litter), 'an expression is sent after the call')
    call cohort_wait(stale, stat=stat, errmsg=errmsg)
    call failed(cohort_error_handle, 'has been destroyed')

    call cohort_send(world, x(3:1:-2, ::2), modulo(me + 1, ranks), future=future)
    call cohort_recv(world, received(:2, :100000), modulo(me - 1, ranks))
    call cohort_destroy(future)
    call check(all(received(:2, :100000) == x(3:1:-2, ::2)), 'so is a section')
  end subroutine

  subroutine components_by_reference()
    type(cell), target :: cells(3)
    type(cohort_array) :: part
    real(8) :: flat(2, 3, ranks)
    real(8), target :: grid(2, 3)
    integer :: i
    do i = 1, 3
      cells(i)%velocity = [i, 10 * i]
    end do
    call cohort_all_gather(world, cohort_component(cells, cells(1)%velocity), flat)
    call check(all([flat(:, :, ranks)] == [1, 10, 2, 20, 3, 30]), 'a component that is an array')
    part = cohort_component(cells(2:), cells(1)%mass)
    call cohort_all_reduce(world, part, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'a part of the first element')
    grid = 0
    part = cohort_component(grid, grid(:, 1))
    call cohort_all_reduce(world, part, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'a part of the first element')
    part = cohort_component(grid(2:, :), grid(2:1:-1, 1))
    call cohort_all_reduce(world, part, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'a part of the first element')
    call cohort_all_gather(world, cohort_component(cells, cells(1)%velocity(2:1:-1)), flat)
    call check(all([flat(:, :, ranks)] == [10, 1, 20, 2, 30, 3]), 'a reversed component')
    part = cohort_class_component(cells, cells(1)%mass, cells(2)%mass)
    call cohort_all_reduce(world, part, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'the same part of the last element')
    part = cohort_component(cells(:0), cells(1)%mass)
    call cohort_all_reduce(world, part)
    call check(all(cells%mass == -1), 'a component of no elements')
  end subroutine

  ! Counts, ranks and lists are arrays too.
  subroutine lists_from_intrinsics()
    integer, allocatable, save :: members(:), counts(:)
    type(cohort_array), allocatable, save :: list(:)
    integer, target :: first, second
    integer :: everyone(ranks), own(me), whole(ranks * (ranks - 1) / 2), r
    type(cohort_group) :: reversed
    everyone = [(r, r=0, ranks - 1)]
    members = pack(everyone(ranks:1:-1), .true.)
    call cohort_group_subgroup(world, members, reversed)
    call check(cohort_group_rank(reversed) == ranks - 1 - me, 'ranks from pack')
    call cohort_destroy(reversed)
    counts = cshift(everyone, ranks)
    own = me
    call cohort_all_gatherv(world, own, whole, counts)
    call check(sum(whole) == sum(everyone**2), 'counts from cshift')
    first = 1
    second = 2
    list = pack([cohort_array(first), cohort_array(second)], me >= 0)
    call cohort_all_reduce_coalesced(world, list)
    call check(first == ranks .and. second == 2 * ranks, 'a list from pack')
  end subroutine

  ! ifx passes it on without its type.
  subroutine assumed_rank(x)
    integer, intent(in) :: x(..)
    integer :: gathered(1 + rank(x), ranks)
    call cohort_all_gather(world, x, gathered, stat=stat, errmsg=errmsg)
    if (stat == cohort_ok) then
      call check(gathered(1, ranks) == ranks - 1, 'an assumed-rank dummy')
    else
      call check(index(compiler_version(), 'Intel') > 0, 'only ifx refuses an assumed rank')
      call failed(cohort_error_argument, 'select rank')
    end if
  end subroutine

  ! Their lengths travel apart from their descriptors.
  subroutine strings()
    character(len=:), allocatable, target, save :: one, several(:)
    character(len=6), target :: fixed(2)
    character(len=3) :: own, gathered(ranks)
    type(cohort_blob) :: holder
    type(cohort_future) :: future
    one = merge('root', '----', me == 0)
    several = [one, one]
    fixed = merge('abcdef', '------', me == 0)
    call cohort_broadcast(world, one, 0)
    call cohort_broadcast(world, several, 0)
    call cohort_broadcast(world, fixed(:)(2:ranks + 1), 0)
    call check(one == 'root' .and. all(several == 'root'), 'deferred lengths')
    if (me /= 0) call check(all(fixed == '-'//'bcd'(:ranks)//'----'(:5 - ranks)), 'substrings')
    call cohort_all_gather(world, [trim(one(2:))], gathered)
    call check(all(gathered == 'oot'), 'a string expression')
    own = repeat(achar(48 + me), 3)
    call cohort_all_gather(world, own, gathered)
    call check(gathered(2) == '111', 'a single string')
    call cohort_all_gather(world, trim(own(2:))//'x', gathered, stat=stat, errmsg=errmsg)
    if (stat == cohort_ok) then
      call check(gathered(2) == '11x', 'a bare string expression')
    else
      call failed(cohort_error_argument, '[text]')
    end if
    call cohort_broadcast(world, own(2:2), 1)
    call check(own == achar(48 + me)//'1'//achar(48 + me), 'a substring of one')
    call cohort_send(world, 'abc', modulo(me + 1, ranks), future=future)
    holder%bytes = '---'
    call cohort_recv(world, holder%bytes, modulo(me - 1, ranks))
    call cohort_wait(future)
    call check(holder%bytes == 'abc', 'a literal, into a component of deferred length')
    fixed(2) = '------'
    call cohort_all_to_all(world, fixed(1)(:ranks), fixed(2)(:ranks), stat=stat, errmsg=errmsg)
    if (stat /= cohort_ok) call failed(cohort_error_argument, 'cannot both be one')
    call check(fixed(2)(ranks + 1:) == '------'(ranks + 1:), 'nothing beyond a substring')
    if (me == 0) fixed(2) = 'abcdef'

    one(:) = merge('more', '----', me == 0)
    several(:) = one
    call cohort_broadcast_coalesced(world, [cohort_array(one), cohort_array(several)], 0)
    call check(one == 'more' .and. all(several == 'more'), 'references to strings')
    call of_assumed_length(fixed(1), fixed(2:))
    call check(all(fixed == 'abcdef'), 'assumed lengths')
  contains
    subroutine of_assumed_length(text, texts)
      character(len=*), intent(inout) :: text, texts(:)
      call cohort_broadcast(world, text, 0)
      call cohort_broadcast_coalesced(world, texts, 0)
    end subroutine
  end subroutine

  subroutine types()
    integer(int8) :: tiny_one
    integer(int16) :: short(2)
    integer(int64) :: long
    real :: single
    complex :: pair
    logical :: flags(2)
    logical(c_bool) :: flag
    character(len=5) :: names(3)
    tiny_one = -1
    short = -300
    long = 2_int64**40
    single = 0.5
    pair = (1, -1)
    flags = [.true., me == 0]
    flag = me == 1
    names = merge(['one  ', 'two  ', 'three'], ['-----', '-----', '-----'], me == 0)
    call cohort_all_reduce(world, tiny_one)
    call cohort_all_reduce(world, short)
    call cohort_all_reduce(world, long)
    call cohort_all_reduce(world, single)
    call cohort_all_reduce(world, pair)
    call cohort_all_reduce(world, flags, cohort_logical_and)
    call cohort_all_reduce(world, flag, cohort_logical_or)
    call cohort_broadcast(world, names(::2), 0)
    call check(tiny_one == -ranks .and. all(short == -300 * ranks), 'small integers')
    call check(long == ranks * 2_int64**40, 'a long integer')
    call check(single == 0.5 * ranks .and. pair == ranks * (1, -1), 'single precision')
    call check(flags(1) .and. .not. flags(2) .and. logical(flag), 'logicals')
    call check(names(3) == 'three' .and. names(2) == merge('two  ', '-----', me == 0), 'strings')
  end subroutine

  subroutine logicals_are_not_added()
    logical, target :: done, each(ranks)
    real(8), target :: residual
    done = .true.
    each = me == 0
    residual = 1
    call cohort_all_reduce(world, done, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'cohort_logical_and')
    call cohort_reduce_scatter(world, each, done, cohort_max, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'cohort_logical_and')
    call cohort_all_reduce_coalesced(world, [cohort_array(residual), cohort_array(done)], &
        stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'cohort_logical_and')
    done = .false.
    call cohort_reduce_scatter(world, each, done, cohort_logical_or)
    call check(done .and. residual == 1, 'logicals take a logical operation')
  end subroutine

  ! gfortran gives these the extent last - 2, even where that is negative.
  subroutine empty_arrays()
    real(8) :: a(4, 4)
    real(8), allocatable :: none(:, :)
    integer :: last
    a = me
    do last = 2, 0, -2
      allocate (none(2, 3:last))
      call cohort_all_reduce(world, none)
      call cohort_all_reduce(world, a(:, 3:last))
      call cohort_all_reduce(world, a(3:last - 1, :))
      deallocate (none)
    end do
    ! And -1 in the last dimension is also the mark of an assumed size.
    call cohort_all_reduce(world, a(:, 3:min(me, 0) + 1), stat=stat, errmsg=errmsg)
    if (stat /= cohort_ok) call failed(cohort_error_argument, 'pass x(k:k-1)')
    call check(all(a == me), 'empty sections')
  end subroutine

  subroutine refusals()
    real(8), target :: a(2, 2), deep(1, 1, 1, 1, 1, 1, 1, 1, 1)
    type(cell) :: cells(2)
    type(awkward), target :: awkwards(2)
    type(cohort_array) :: list(1)
    character(len=10) :: brief
    a = 1
    deep = 1
    call assumed_size(a)
    call check(all(a == 1), 'a refusal touches nothing')
    call cohort_all_gather(world, cells(1), cells, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'component by component')
    list = cohort_component(awkwards, awkwards(1)%phase)
    call cohort_broadcast(world, list(1), 0, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'multiple of their size')
    call cohort_broadcast(world, deep, 0, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, '9 dimensions')
    list = cohort_array(a)
    call cohort_broadcast(world, list, 0, stat=stat, errmsg=errmsg)
    call failed(cohort_error_argument, 'takes one')
    call pass_on(stat)
    call pass_on_to_a_pair(stat)
    call pass_on_to_a_pair(stat, brief(4:))
    call check(brief(4:) == 'cohort_', 'a message is cut to fit a substring')
    call pass_on(stat, brief)
    call check(brief == 'cohort_bro', 'a message is cut to fit')
    call cohort_broadcast(world, list(1), 0, stat=stat, errmsg=brief)
    call check(stat == cohort_ok .and. brief == 'cohort_bro', 'success leaves errmsg alone')
  contains
    subroutine pass_on(status, message)
      integer, intent(out), optional :: status
      character(len=*), intent(inout), optional :: message
      call cohort_broadcast(world, a, -1, stat=status, errmsg=message)
    end subroutine

    subroutine pass_on_to_a_pair(status, message)
      integer, intent(out), optional :: status
      character(len=*), intent(inout), optional :: message
      call cohort_gather(world, 1d0, a, -1, stat=status, errmsg=message)
    end subroutine

    subroutine assumed_size(x)
      real(8), intent(inout) :: x(2, *)
      if (me == 1) call cohort_all_reduce(world, x, stat=stat, errmsg=errmsg)
      if (me /= 1) call cohort_all_reduce(world, x(:, 1:2), stat=stat, errmsg=errmsg)
      call failed(cohort_error_mismatch, 'rank 1 failed: data: it is an assumed-size array')
    end subroutine
  end subroutine

end module
