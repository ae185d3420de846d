! For tests/c/gpu.c. The host must not touch this memory, so a temporary would fault.
subroutine sum_odd_elements(group, memory, stream) bind(C)
  use, intrinsic :: iso_c_binding, only: c_double, c_ptr
  use cohort_f08
  implicit none
  type(cohort_group), intent(in) :: group
  real(c_double), intent(inout), target :: memory(2, 3)
  type(c_ptr), value :: stream
  type(cohort_array) :: row

  row = cohort_array(memory(1, :), device=cohort_cuda, stream=stream)
  call cohort_all_reduce(group, row)
end subroutine
