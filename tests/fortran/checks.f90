! What the tests of the Fortran module share. A check that fails ends the job.
module checks
  use cohort_f08
  implicit none

  type(cohort_group) :: world
  integer :: me, ranks, stat
  character(len=600) :: errmsg

contains

  subroutine use_runtime(runtime)
    type(cohort_runtime), intent(in) :: runtime
    call cohort_runtime_world(runtime, world)
    me = cohort_group_rank(world)
    ranks = cohort_group_size(world)
  end subroutine

  subroutine check(holds, claim)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: claim
    if (.not. holds) call cohort_abort('a check failed: '//claim)
  end subroutine

  ! Of the last call that was given `stat` and `errmsg`.
  subroutine failed(expected, words)
    integer, intent(in) :: expected
    character(len=*), intent(in) :: words
    call check(stat == expected .and. index(errmsg, words) > 0, words//' in: '//errmsg)
    errmsg = ''
  end subroutine

end module
