module burgers_picture
  use burgers_solver, only: dp, nx, ny
  implicit none
  private
  public :: write_picture

contains

  ! Writes whole grids side by side as a PPM image: blue at -range, white at 0, red at range.
  subroutine write_picture(path, panels, range)
    character(*), intent(in) :: path
    real(dp), intent(in) :: panels(:, :, :), range
    integer, parameter :: zoom = 3, frame = 2  ! In cells, on each side of a panel.
    integer, parameter :: width = zoom*(nx + 2*frame), height = zoom*(ny + 2*frame)
    integer, parameter :: red(3) = [180, 20, 40], blue(3) = [30, 80, 170]
    character(*), parameter :: lf = new_line('a')
    character(32) :: header
    integer :: file, line, panel, column, x, y, colour(3)
    real(dp) :: depth

    write (header, '(a, i0, 1x, i0, a)') 'P6'//lf, width*size(panels, 3), height, lf//'255'//lf
    open (newunit=file, file=path, access='stream', status='replace')
    write (file) trim(header)
    do line = height - 1, 0, -1
      do panel = 1, size(panels, 3)
        do column = 0, width - 1
          x = column/zoom - frame + 1
          y = line/zoom - frame + 1
          colour = 64
          if (x >= 1 .and. x <= nx .and. y >= 1 .and. y <= ny) then
            depth = min(abs(panels(x, y, panel))/range, 1.0_dp)
            colour = nint(255 + depth*(merge(red, blue, panels(x, y, panel) > 0) - 255))
          end if
          write (file) char(colour)
        end do
      end do
    end do
    close (file)
  end subroutine

end module
