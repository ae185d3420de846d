! Must not compile: each call would write to, or keep, a temporary.
subroutine vector_subscripts(predictor, x, chosen)
  use cohort_f08
  implicit none
  type(cohort_predictor), intent(in) :: predictor
  real(8), intent(inout), target :: x(4)
  integer, intent(in) :: chosen(2)
  type(cohort_optimizer) :: optimizer
  call cohort_predictor_predict(predictor, x(1:2), x(chosen), 1)
  call cohort_sgd_create(x(chosen), optimizer)
  call cohort_clip_grad_norm(x(chosen), 1d0)
end subroutine
