! The calls that onnx.cpp times from Fortran: on one column of t(ncol, nlev), or with 0 on all.

subroutine predict_columns_r4(predictor, t, q, ncol, nlev, nout, column) bind(C)
  use, intrinsic :: iso_c_binding, only: c_float, c_int
  use cohort_f08
  implicit none
  type(cohort_predictor), intent(in) :: predictor
  integer(c_int), value :: ncol, nlev, nout, column
  real(c_float), intent(in) :: t(ncol, nlev)
  real(c_float), intent(inout) :: q(ncol, nout)
  if (column == 0) then
    call cohort_predictor_predict(predictor, t, q, sample_dim=1)
  else
    call cohort_predictor_predict(predictor, t(column, :), q(column, :), cohort_one_sample)
  end if
end subroutine

subroutine predict_columns_r8(predictor, t, q, ncol, nlev, nout, column) bind(C)
  use, intrinsic :: iso_c_binding, only: c_double, c_int
  use cohort_f08
  implicit none
  type(cohort_predictor), intent(in) :: predictor
  integer(c_int), value :: ncol, nlev, nout, column
  real(c_double), intent(in) :: t(ncol, nlev)
  real(c_double), intent(inout) :: q(ncol, nout)
  if (column == 0) then
    call cohort_predictor_predict(predictor, t, q, sample_dim=1)
  else
    call cohort_predictor_predict(predictor, t(column, :), q(column, :), cohort_one_sample)
  end if
end subroutine
