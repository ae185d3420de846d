#include "tensor/value_checks.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail::tensor {
namespace {

Tensor packed_on_host(const Tensor& values) {
  return kernels::contiguous(kernels::moved(values, Device::cpu));
}

/// Part `index` of a packed array of floating-point or complex numbers.
double real_at(const ConstView& packed, std::size_t index) {
  DType dtype = packed.dtype();
  if (is_complex(dtype)) dtype = dtype == DType::complex64 ? DType::float32 : DType::float64;
  double value = 0;
  convert(&value, DType::float64,
          static_cast<const std::byte*>(packed.data()) + index * size_of(dtype), dtype, 1);
  return value;
}

/// The first number with all its `exponent` bits set that `wanted(index, is_nan)` accepts. It works
/// on the bits, because comparing a NaN traps in programs that ask for that.
template <class Bits, class Wanted>
std::optional<std::size_t> find_by_exponent(const ConstView& packed, Bits exponent,
                                            const Wanted& wanted) {
  constexpr std::size_t block = 4096;
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  const auto* const bytes = static_cast<const std::byte*>(packed.data());
  const auto magnitude = [bytes](std::size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes + index * sizeof bits, sizeof bits);
    return static_cast<Bits>(bits & (sign - 1));
  };
  const std::size_t count = packed.nbytes() / sizeof(Bits);
  for (std::size_t begin = 0; begin < count; begin += block) {
    const std::size_t end = std::min(begin + block, count);
    // Only a full exponent carries into the sign, and this loop vectorises.
    Bits carries = 0;
    for (std::size_t i = begin; i < end; ++i) carries |= magnitude(i) + (sign - exponent);
    if ((carries & sign) == 0) continue;
    for (std::size_t i = begin; i < end; ++i) {
      if (magnitude(i) >= exponent && wanted(i, magnitude(i) > exponent)) return i;
    }
  }
  return {};
}

template <class Wanted>
std::optional<std::size_t> find_special(const ConstView& packed, const Wanted& wanted) {
  switch (packed.dtype()) {
    case DType::float16: return find_by_exponent<std::uint16_t>(packed, 0x7c00, wanted);
    case DType::bfloat16: return find_by_exponent<std::uint16_t>(packed, 0x7f80, wanted);
    case DType::float32:
    case DType::complex64: return find_by_exponent<std::uint32_t>(packed, 0x7f800000, wanted);
    case DType::float64:
    case DType::complex128:
      return find_by_exponent<std::uint64_t>(packed, std::uint64_t{0x7ff} << 52, wanted);
    default: return {};
  }
}

std::intptr_t address_of(const PendingCopy& pending) {
  return reinterpret_cast<std::intptr_t>(pending.target.data());
}

std::intptr_t lowest_byte(const PendingCopy& pending) {
  return address_of(pending) + byte_range(pending.target).low;
}

std::intptr_t end_byte(const PendingCopy& pending) {
  return address_of(pending) + byte_range(pending.target).high;
}

/// Whether the targets surely share no byte, as two fields of an array of structs do not.
bool interleave(const PendingCopy& a, const PendingCopy& b) {
  const auto width = [](const PendingCopy& pending) {
    return static_cast<std::int64_t>(size_of(pending.target.dtype()));
  };
  std::int64_t period = 0;
  for (const PendingCopy* pending : {&a, &b}) {
    for (int dim = 0; dim < pending->target.ndim(); ++dim) {
      if (pending->target.shape()[dim] > 1)
        period = std::gcd(period, pending->target.strides()[dim] * width(*pending));
    }
  }
  if (period == 0) return false;
  const std::int64_t shift = ((address_of(b) - address_of(a)) % period + period) % period;
  return shift >= width(a) && shift + width(b) <= period;
}

/// Makes the copies in scratch memory, and returns the first that a later one has changed.
std::optional<std::size_t> first_overwritten(std::span<const PendingCopy> copies) {
  const std::intptr_t low = lowest_byte(copies.front()) / 16 * 16;
  const std::intptr_t end = end_byte(*std::ranges::max_element(copies, {}, end_byte));
  const Tensor scratch = Tensor::empty({end - low}, DType::uint8);
  auto* const base = static_cast<std::byte*>(scratch.mutable_view().data());
  const auto place = [&](const PendingCopy& pending) {
    return View(base + (address_of(pending) - low), pending.target);
  };
  for (const PendingCopy& pending : copies) gpu::copy(place(pending), pending.values.view());
  for (std::size_t i = 0; i + 1 < copies.size(); ++i) {
    const Tensor left = packed_on_host(Tensor::wrap(place(copies[i])));
    const Tensor given = packed_on_host(kernels::converted(copies[i].values, left.dtype()));
    if (std::memcmp(left.view().data(), given.view().data(), left.layout().nbytes()) != 0) return i;
  }
  return {};
}

bool may_share_memory(std::span<const PendingCopy> copies) {
  for (std::size_t i = 0; i < copies.size(); ++i) {
    for (const PendingCopy& later : copies.subspan(i + 1)) {
      if (!interleave(copies[i], later)) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<double> find_non_finite(const Tensor& values) {
  const Tensor packed = packed_on_host(values);
  const auto index = find_special(packed.view(), [](std::size_t, bool) { return true; });
  if (!index) return {};
  return real_at(packed.view(), *index);
}

bool has_nan(const Tensor& values) {
  const auto is_nan = [](std::size_t /*index*/, bool nan) { return nan; };
  return find_special(packed_on_host(values).view(), is_nan).has_value();
}

std::optional<std::string> describe_overflow(const Tensor& values, DType dtype) {
  if (dtype == values.dtype() || size_of(dtype) > size_of(values.dtype())) return {};
  const Tensor packed = packed_on_host(values);
  const ConstView wide = packed.view();
  const auto was_finite = [&](std::size_t index, bool nan) {
    return !nan && std::isfinite(real_at(wide, index));
  };
  const auto index = find_special(kernels::converted(packed, dtype).view(), was_finite);
  if (!index) return {};
  return fmt::format("holds {}, which overflows {}; load it into {}", real_at(wide, *index),
                     to_string(dtype), to_string(values.dtype()));
}

std::optional<std::pair<std::string, std::string>> find_conflict(std::vector<PendingCopy> copies) {
  std::erase_if(copies, [](const PendingCopy& pending) { return pending.target.numel() == 0; });
  std::ranges::stable_sort(copies, {}, lowest_byte);
  for (std::span<const PendingCopy> rest = copies; !rest.empty();) {
    std::size_t count = 1;
    for (std::intptr_t end = end_byte(rest[0]);
         count < rest.size() && lowest_byte(rest[count]) < end; ++count) {
      end = std::max(end, end_byte(rest[count]));
    }
    const auto overlapping = rest.first(count);
    rest = rest.subspan(count);
    if (!may_share_memory(overlapping)) continue;
    const auto index = first_overwritten(overlapping);
    if (!index) continue;
    for (const PendingCopy& later : overlapping.subspan(*index + 1)) {
      if (first_overwritten(std::vector{overlapping[*index], later}))
        return std::pair(overlapping[*index].name, later.name);
    }
  }
  return {};
}

}  // namespace cohort::detail::tensor
