! The simulation, which knows nothing of Cohort. It is the scheme that ../solver.hpp describes.
module burgers_solver
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi_f08
  implicit none
  private
  public :: dp, nx, ny, max_halo, strip_t, make_strip, pad, gather, initial_field, advance

  integer, parameter :: dp = real64
  integer, parameter :: nx = 96, ny = 72
  real(dp), parameter :: dt = 0.2_dp, viscosity = 0.5_dp
  ! No strip is thinner than the widest halo, so each exchanges with two neighbours only.
  integer, parameter :: max_halo = 3

  ! One rank's rows of the grid. The strips' heights differ, in the ratios 2 : 3 : 4 : 2 : ...
  type :: strip_t
    type(MPI_Comm) :: comm
    integer :: rank, ranks, rows
    integer, allocatable :: rows_before(:)  ! By rank, from 0.
  end type

contains

  function make_strip(comm) result(strip)
    type(MPI_Comm), intent(in) :: comm
    type(strip_t) :: strip
    integer :: rank, shares

    strip%comm = comm
    call MPI_Comm_rank(comm, strip%rank)
    call MPI_Comm_size(comm, strip%ranks)
    allocate (strip%rows_before(0:strip%ranks), source=0)
    do rank = 0, strip%ranks - 1
      strip%rows_before(rank + 1) = strip%rows_before(rank) + 2 + mod(rank, 3)
    end do
    shares = strip%rows_before(strip%ranks)
    if (2*ny/shares < max_halo) error stop 'too many ranks for the grid'
    strip%rows_before(:) = strip%rows_before*ny/shares
    strip%rows = strip%rows_before(strip%rank + 1) - strip%rows_before(strip%rank)
  end function

  ! Collective: the halo exchange.
  subroutine pad(strip, field, halo, padded)
    type(strip_t), intent(in) :: strip
    real(dp), intent(in) :: field(:, :)
    integer, intent(in) :: halo
    real(dp), intent(out) :: padded(1 - halo:nx + halo, 1 - halo:strip%rows + halo)
    integer :: rows, below, above, count

    rows = strip%rows
    padded(1 - halo:0, 1:rows) = field(nx - halo + 1:nx, :)
    padded(1:nx, 1:rows) = field
    padded(nx + 1:, 1:rows) = field(1:halo, :)

    below = modulo(strip%rank - 1, strip%ranks)
    above = modulo(strip%rank + 1, strip%ranks)
    count = halo*size(padded, 1)
    call MPI_Sendrecv(padded(:, 1:halo), count, MPI_REAL8, below, 0, &
                      padded(:, rows + 1:), count, MPI_REAL8, above, 0, &
                      strip%comm, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(padded(:, rows - halo + 1:rows), count, MPI_REAL8, above, 1, &
                      padded(:, :0), count, MPI_REAL8, below, 1, &
                      strip%comm, MPI_STATUS_IGNORE)
  end subroutine

  ! Collective. The whole grid on rank 0, and zeros on the others.
  function gather(strip, field) result(whole)
    type(strip_t), intent(in) :: strip
    real(dp), intent(in) :: field(nx, strip%rows)
    real(dp) :: whole(nx, ny)
    integer :: offsets(strip%ranks)

    whole = 0
    offsets = nx*strip%rows_before(:strip%ranks - 1)
    call MPI_Gatherv(field, size(field), MPI_REAL8, &
                     whole, nx*strip%rows_before(1:) - offsets, offsets, MPI_REAL8, 0, strip%comm)
  end function

  ! Three crossing waves, which steepen into fronts.
  function initial_field(strip) result(u)
    type(strip_t), intent(in) :: strip
    real(dp) :: u(nx, strip%rows)
    real(dp), parameter :: pi = acos(-1.0_dp)
    real(dp) :: a, b
    integer :: x, y

    do y = 1, strip%rows
      do x = 1, nx
        a = 2*pi*(x - 1)/nx
        b = 2*pi*(strip%rows_before(strip%rank) + y - 1)/ny
        u(x, y) = 0.5_dp*sin(a + b) + 0.4_dp*sin(2*a - b + 1) + 0.3_dp*cos(a + 2*b + 2)
      end do
    end do
  end function

  ! Collective.
  subroutine advance(strip, field, steps)
    type(strip_t), intent(in) :: strip
    real(dp), intent(inout) :: field(:, :)
    integer, intent(in) :: steps
    real(dp) :: u(0:nx + 1, 0:strip%rows + 1), outflow, laplacian
    integer :: step, x, y

    do step = 1, steps
      call pad(strip, field, 1, u)
      do y = 1, strip%rows
        do x = 1, nx
          outflow = (u(x + 1, y)**2 - u(x - 1, y)**2 + u(x, y + 1)**2 - u(x, y - 1)**2)/4
          laplacian = u(x + 1, y) + u(x - 1, y) + u(x, y + 1) + u(x, y - 1) - 4*u(x, y)
          field(x, y) = u(x, y) + dt*(viscosity*laplacian - outflow)
        end do
      end do
    end do
  end subroutine

end module
