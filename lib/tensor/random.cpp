#include <cohort/tensor/random.hpp>

#include <cmath>
#include <numeric>

#include <cohort/tensor/tensor.hpp>

#include "core/array/dispatch.hpp"
#include "gpu/map.hpp"
#include "tensor/distributions.hpp"
#include "tensor/rank_stream.hpp"
#include "tensor/shape.hpp"

namespace cohort {
namespace {

using detail::fail;
using kernels::Draw;
using kernels::Normal;
using kernels::Uniform;

std::atomic<std::uint64_t> random_rank = 0;

template <class Distribution>
Tensor draw(std::string_view operation, const Distribution& distribution, const Shape& shape,
            DType dtype, Device device, Generator& generator) {
  return detail::dispatch_real(dtype, operation, [&]<class T>(T) {
    constexpr std::int64_t chunk = 8192;  // Keeps the indices small beside a large table.
    Tensor result = Tensor::empty(shape, dtype, device);
    const std::int64_t total = result.numel();
    Generator::State state = generator.advance(static_cast<std::uint64_t>(total));
    if (device != Device::cpu) {
      const View out = result.mutable_view();
      detail::gpu::for_each(
          out.stream(), total,
          kernels::DrawInto<Distribution, T>{{distribution, state}, static_cast<T*>(out.data())});
      return result;
    }
    const Tensor indices = Tensor::arange(std::min(chunk, total));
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

void detail::tensor::set_random_rank(int rank) noexcept {
  random_rank = static_cast<std::uint64_t>(rank);
}

// In the high bits, away from the streams that programs and samplers count up from 0.
std::uint64_t detail::tensor::rank_stream(std::uint64_t stream) noexcept {
  return stream ^ (random_rank << 32);
}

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
