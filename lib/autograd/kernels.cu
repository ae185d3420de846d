#include "autograd/arithmetic_kernels.hpp"
#include "autograd/softmax_kernels.hpp"
#include "autograd/unary_kernels.hpp"
#include "tensor/elementwise.cuh"

namespace cohort::kernels {

template struct DeviceFunction<WithScalar<Add>, 1>;
template struct DeviceFunction<WithScalar<Multiply>, 1>;
template struct DeviceFunction<WithScalar<Divide>, 1>;
template struct DeviceFunction<WithScalar<Flipped<Subtract>>, 1>;
template struct DeviceFunction<Pow, 2>;
template struct DeviceFunction<DivisorGradient, 3>;
template struct DeviceFunction<BaseGradient, 3>;
template struct DeviceFunction<ExponentGradient, 3>;
template struct DeviceFunction<SoftmaxGradient, 3>;
template struct DeviceFunction<LogSoftmaxGradient, 3>;

#define COHORT_UNARY_KERNELS(Function)         \
  template struct DeviceFunction<Function, 1>; \
  template struct DeviceFunction<GradientOf<Function>, 2>
COHORT_UNARY_KERNELS(Abs);
COHORT_UNARY_KERNELS(Clamp);
COHORT_UNARY_KERNELS(Exp);
COHORT_UNARY_KERNELS(Gelu);
COHORT_UNARY_KERNELS(Log);
COHORT_UNARY_KERNELS(Power);
COHORT_UNARY_KERNELS(Reciprocal);
COHORT_UNARY_KERNELS(Relu);
COHORT_UNARY_KERNELS(Sigmoid);
COHORT_UNARY_KERNELS(Sqrt);
COHORT_UNARY_KERNELS(Square);
COHORT_UNARY_KERNELS(Tanh);

}  // namespace cohort::kernels

template struct cohort::detail::gpu::Map<
    cohort::detail::gpu::Typed<cohort::kernels::FlatPosition, std::int64_t, const std::int64_t>>;
