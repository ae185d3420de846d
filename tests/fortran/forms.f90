! The variables and the steps of the cells that forms.py writes. It runs on two ranks.
module forms
  use checks
  implicit none

  enum, bind(C)
    enumerator :: works, refused, works_or_refused, no_compile
  end enum

  type :: cell
    real(8) :: id = -1, mass = 0, volume = -1
  end type

  type, extends(cell) :: ghost
    integer :: owner = -1
  contains
    procedure :: is_mine
  end type

  type :: shell
    real(8) :: radius = -1
    type(cell) :: core
  end type

  type :: mesh
    type(cell), allocatable :: cells(:)
    complex(8), allocatable :: z(:)
    real(8), allocatable :: v(:)
  end type

  real(8), target :: fixed(3), from_zero(0:2), grid(2, 3)
  real(8), allocatable, target :: held(:)
  real(8), allocatable :: loose(:), table(:, :)
  type(cell), target :: row(4)
  type(cell), allocatable, target :: cells(:)
  class(cell), allocatable, target :: ghosts(:)
  type(ghost), target :: guests(3)
  type(shell), target :: shells(3)
  type(mesh), target :: state
  complex(8), allocatable, target :: z(:)
  integer :: three = 3  ! Unknown to the compiler, so that intrinsics run in its library.

  real(8), parameter :: right(3) = [10, 20, 30]
  real(8), asynchronous :: gathered(3, 2)
  real(8) :: seen(3)
  type(cohort_runtime) :: runtime
  type(cohort_future) :: future
  type(cohort_array) :: reference
  type(cohort_optimizer) :: optimizer
  integer :: counts(works:works_or_refused) = 0, wrong = 0

contains

  logical function is_mine(self)
    class(ghost), intent(in) :: self
    is_mine = self%owner == me
  end function

  subroutine begin()
    call cohort_runtime_start(runtime)
    call use_runtime(runtime)
  end subroutine

  subroutine finish()
    call check(wrong == 0, 'every cell of the matrix')
    call cohort_destroy(world)
    call cohort_destroy(runtime)
    print '(a, i0, a, 3(1x, i0))', 'forms: rank ', me, ' passed', counts
  end subroutine

  ! Leaves what looks like a type's size where the next cell will have its own descriptors.
  subroutine reset()
    integer(8), volatile :: stack(1000)
    stack = 24
    if (allocated(held)) deallocate (held)
    if (allocated(loose)) deallocate (loose)
    if (allocated(table)) deallocate (table)
    if (allocated(cells)) deallocate (cells, ghosts, z, state%cells, state%z)
    allocate (cells(3), state%cells(3))
    allocate (ghost :: ghosts(3))
    allocate (z(3), state%z(3), source=(-1d0, -1d0))
    row = cell()
    guests = ghost()
    shells = shell(core=cell())
    fixed = 0
    grid = 0
  end subroutine

  subroutine fill(x)
    real(8), allocatable, intent(inout) :: x(:)
    x = reshape(grid, [three])
  end subroutine

  subroutine refill(x)
    type(cell), allocatable, intent(inout) :: x(:)
    deallocate (x)
    x = pack(row(:three), .true.)
  end subroutine

  subroutine point(p, at)
    real(8), pointer, intent(out) :: p(:)
    type(cell), intent(in), target :: at(:)
    p => at%mass
  end subroutine

  subroutine point_at_cores(q)
    type(cell), pointer, intent(out) :: q(:)
    q => shells%core
  end subroutine

  ! Rank 1 gets the right values of an argument that is written from rank 0.
  real(8) function initial(index, is_read)
    integer, intent(in) :: index
    logical, intent(in) :: is_read
    initial = merge(right(index), 0d0, is_read .or. me == 0)
  end function

  integer function other()
    other = 1 - me
  end function

  subroutine see_gathered()
    seen = gathered(:, 1 + other())
    gathered = 0
  end subroutine

  subroutine wait_for_future()
    if (stat == cohort_ok) call cohort_wait(future, stat=stat, errmsg=errmsg)
  end subroutine

  ! Sends only when the receive has returned, so that a temporary would be gone.
  subroutine send_to_future()
    logical :: is_pending
    is_pending = stat == cohort_ok
    if (is_pending) is_pending = .not. cohort_ready(future)
    call cohort_barrier(world)
    if (is_pending) call cohort_send(world, right, other())
    call wait_for_future()
  end subroutine

  subroutine write_reference()
    call cohort_broadcast_coalesced(world, [reference], 0, stat=stat, errmsg=errmsg)
  end subroutine

  subroutine step(is_matrix)
    logical, intent(in) :: is_matrix
    if (stat /= cohort_ok) return
    if (is_matrix) call cohort_optimizer_step(optimizer, reshape(-me * right, [3, 1]))
    if (.not. is_matrix) call cohort_optimizer_step(optimizer, -me * right)
    call cohort_destroy(optimizer)
  end subroutine

  ! A refusal must name the remedy, and in any case the neighbours of the elements must be intact.
  subroutine judge(expected, name)
    integer, intent(in) :: expected
    character(len=*), intent(in) :: name
    logical :: fits
    if (stat == cohort_ok) then
      fits = expected /= refused .and. all(seen == right)
    else
      fits = expected /= works .and. index(errmsg, '_component(cells') > 0
    end if
    fits = fits .and. intact(cells) .and. intact(state%cells) .and. intact(row)
    fits = fits .and. all(shells%radius == -1 .and. shells%core%id == -1 .and. guests%id == -1)
    fits = fits .and. ghosts(2)%id == -1 .and. ghosts(3)%id == -1
    fits = fits .and. all(real(z) == -1 .or. aimag(z) == -1)
    fits = fits .and. all(real(state%z) == -1 .or. aimag(state%z) == -1)
    counts(expected) = counts(expected) + 1
    if (fits) return
    wrong = wrong + 1
    print '(a, i0, a, 3g12.4, a)', name//': stat ', stat, ', values', seen, trim(errmsg)
  contains
    logical function intact(x)
      type(cell), intent(in) :: x(:)
      intact = all(x%id == -1 .and. x%volume == -1)
    end function
  end subroutine

end module
