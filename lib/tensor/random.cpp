#include <cohort/tensor/random.hpp>

#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include <cohort/tensor/tensor.hpp>

#include "core/dispatch.hpp"
#include "core/map.hpp"
#include "tensor/math.hpp"
#include "tensor/philox.hpp"
#include "tensor/shape.hpp"

namespace cohort {
namespace {

using detail::fail;
using kernels::RandomBits;

/// In [0, 1): the top bits become the fraction of a number in [1, 2).
template <class T>
COHORT_HOST_DEVICE T unit_interval(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits >> 41) | 0x3f800000U) - 1;
  } else {
    return std::bit_cast<double>(bits >> 12 | 0x3ff0000000000000U) - 1;
  }
}

// Math libraries round log and sin differently. These use only operations that IEEE 754 fixes.

/// For positive normal numbers.
COHORT_HOST_DEVICE double portable_log(double x) {
  // Splits x into 2^exponent * m with m in [sqrt(1/2), sqrt(2)), where the series is short.
  constexpr auto lowest = std::bit_cast<std::uint64_t>(std::numbers::sqrt2 / 2);
  const std::uint64_t shifted = std::bit_cast<std::uint64_t>(x) + (0x3ff0000000000000U - lowest);
  const int exponent = static_cast<int>(shifted >> 52) - 1023;
  const auto m = std::bit_cast<double>((shifted & 0xfffffffffffffU) + lowest);
  const double s = (m - 1) / (m + 1);
  const double series = kernels::math::polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9,
                                                  1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19);
  return exponent * std::numbers::ln2 + 2 * s * series;
}

/// For angles within a quarter turn of zero.
COHORT_HOST_DEVICE double portable_sin(double x) {
  return x * kernels::math::polynomial(-x * x, 1.0, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880,
                                       1.0 / 39916800, 1.0 / 6227020800, 1.0 / 1307674368000,
                                       1.0 / 355687428096000, 1.0 / 121645100408832000.0);
}

struct Uniform {
  double low;
  double width;

  template <class T>
  COHORT_HOST_DEVICE T sample(RandomBits bits) const {
    return static_cast<T>(low) + static_cast<T>(width) * unit_interval<T>(bits.low);
  }
};

/// The Box-Muller transform.
struct Normal {
  template <class T>
  COHORT_HOST_DEVICE T sample(RandomBits bits) const {
    const double radius = std::sqrt(-2 * portable_log(1 - unit_interval<double>(bits.low)));
    const double angle = std::numbers::pi * (unit_interval<double>(bits.high) - 0.5);
    return static_cast<T>(radius * portable_sin(angle));
  }
};

/// Each element has a counter of its own, so the order of evaluation does not matter.
template <class Distribution>
struct Draw {
  Distribution distribution;
  Generator::State first;

  template <class T>
  COHORT_HOST_DEVICE void operator()(T& out, std::int64_t index) const {
    const std::uint64_t position = first.position + static_cast<std::uint64_t>(index);
    out = distribution.template sample<T>(kernels::philox({first.seed, first.stream, position}));
  }
};

template <class Distribution>
Tensor draw(std::string_view operation, const Distribution& distribution, const Shape& shape,
            DType dtype, Device device, Generator& generator) {
  return detail::dispatch_real(dtype, operation, [&]<class T>(T) {
    constexpr std::int64_t chunk = 8192;  // Keeps the indices small beside a large table.
    Tensor result = Tensor::empty(shape, dtype, device);
    const std::int64_t total = result.numel();
    const Tensor indices = Tensor::arange(std::min(chunk, total));
    Generator::State state = generator.advance(static_cast<std::uint64_t>(total));
    for (std::int64_t done = 0; done < total; done += chunk, state.position += chunk) {
      const Shape count{std::min(chunk, total - done)};
      detail::map<T, const std::int64_t>(Draw<Distribution>{distribution, state},
                                         kernels::alias(result, count, {1}, done).mutable_view(),
                                         kernels::alias(indices, count, {1}).view());
    }
    return result;
  });
}

/// Uniform in [0, bound). Rejecting the few lowest draws removes the bias of the remainder.
std::uint64_t draw_below(std::uint64_t bound, Generator& generator) {
  const std::uint64_t rejected = (0 - bound) % bound;
  std::uint64_t bits = generator.next();
  while (bits < rejected) bits = generator.next();
  return bits % bound;
}

}  // namespace

std::uint64_t Generator::next() noexcept { return kernels::philox(advance(1)).low; }

Generator& default_generator() noexcept {
  static Generator generator(0);
  return generator;
}

void manual_seed(std::uint64_t seed) noexcept { default_generator() = Generator(seed); }

std::vector<std::int64_t> random_permutation(std::int64_t n, Generator& generator) {
  if (n < 0) fail("random_permutation: the length is {}, but cannot be negative", n);
  std::vector<std::int64_t> order(static_cast<std::size_t>(n));
  std::iota(order.begin(), order.end(), std::int64_t{0});
  for (std::size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[draw_below(left, generator)]);
  }
  return order;
}

Tensor Tensor::randn(const Shape& shape, DType dtype, Device device, Generator& generator) {
  return draw("Tensor::randn", Normal{}, shape, dtype, device, generator);
}

Tensor Tensor::rand(const Shape& shape, DType dtype, Device device, Generator& generator) {
  return draw("Tensor::rand", Uniform{0, 1}, shape, dtype, device, generator);
}

Tensor Tensor::uniform(const Shape& shape, double low, double high, DType dtype, Device device,
                       Generator& generator) {
  if (low > high || !std::isfinite(high - low)) {
    fail("Tensor::uniform: the bounds {} and {} must be finite and in order", low, high);
  }
  return draw("Tensor::uniform", Uniform{low, high - low}, shape, dtype, device, generator);
}

}  // namespace cohort
