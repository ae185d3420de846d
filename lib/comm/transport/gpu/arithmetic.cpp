#include "comm/transport/gpu/arithmetic.hpp"

#include "comm/transport/gpu/arithmetic_kernels.hpp"
#include "gpu/copy.hpp"
#include "gpu/kernel.hpp"

namespace cohort::detail::comm {

void combine_on_gpu(const Reduction& reduction, Bytes result, const std::byte* arrays, int count,
                    Stream stream) {
  if (result.empty()) return;
  const DType dtype = reduction.dtype;
  const ReduceOp op = dtype == DType::boolean ? logical_form(reduction.op) : reduction.op;
  const auto length = static_cast<std::int64_t>(result.size() / size_of(dtype));
  const auto combine = [&]<class T>(T) {
    gpu::for_each(stream, length,
                  CombineArrays<T>{reinterpret_cast<T*>(result.data()),
                                   reinterpret_cast<const T*>(arrays), length, count, op});
  };
  const auto multiply = [&]<class T>(T) {
    gpu::for_each(stream, length,
                  MultiplyComplexArrays<T>{reinterpret_cast<T*>(result.data()),
                                           reinterpret_cast<const T*>(arrays), length, count});
  };
  if (is_complex(dtype)) return dtype == DType::complex64 ? multiply(0.0F) : multiply(0.0);
  if (is_floating(dtype)) return dtype == DType::float32 ? combine(0.0F) : combine(0.0);
  // Only comparisons depend on the sign, and NCCL has those for the other widths.
  const bool compares = op == ReduceOp::min || op == ReduceOp::max;
  if (dtype == DType::int16 && compares) return combine(std::int16_t{});
  switch (size_of(dtype)) {
    case 1: return combine(std::uint8_t{});
    case 2: return combine(std::uint16_t{});
    case 4: return combine(std::uint32_t{});
    default: return combine(std::uint64_t{});
  }
}

void divide_on_gpu(DType dtype, Bytes data, std::int64_t divisor, Stream stream) {
  if (divisor == 1 || data.empty()) return;
  const auto divide = [&]<class T>(T) {
    gpu::for_each(stream, static_cast<std::int64_t>(data.size() / sizeof(T)),
                  DivideArray<T>{reinterpret_cast<T*>(data.data()), static_cast<T>(divisor)});
  };
  switch (dtype) {
    case DType::int64: return divide(std::int64_t{});
    case DType::uint64: return divide(std::uint64_t{});
    case DType::float32:
    case DType::complex64: return divide(0.0F);
    default: return divide(0.0);
  }
}

void convert_on_gpu(const View& to, const ConstView& from, Stream stream, double factor) {
  const gpu::ArrayCopy transfer{to, from};
  gpu::copy_all(stream, {&transfer, 1}, {.scale = factor});
}

}  // namespace cohort::detail::comm
