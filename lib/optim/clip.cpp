#include <cohort/optim/clip.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <unordered_set>

#include "autograd/graph.hpp"
#include "autograd/leaf.hpp"
#include "core/array/copy.hpp"
#include "core/array/dispatch.hpp"
#include "core/os/hash.hpp"
#include "gpu/copy.hpp"
#include "gpu/map.hpp"
#include "optim/clip.hpp"
#include "optim/norm_kernels.hpp"
#include "optim/step_guard.hpp"
#include "tensor/shape.hpp"

namespace cohort::optim {
namespace {

using detail::fail;

/// Combines `term(element)` over an array. A fixed number of partial results lets the loop
/// vectorise, and keeps the order the same for every instruction set.
template <class T, class Term, class Combine>
double fold(const T* values, std::int64_t count, Term term, Combine combine) {
  constexpr std::int64_t lanes = 16;
  double total = 0;
  detail::vectorized([=, &total] {
    std::array<double, lanes> partial{};
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      for (std::int64_t k = 0; k < lanes; ++k)
        partial[k] = combine(partial[k], term(values[i + k]));
    }
    for (; i < count; ++i) partial[0] = combine(partial[0], term(values[i]));
    total = std::accumulate(partial.begin(), partial.end(), 0.0, combine);
  });
  return total;
}

bool is_on(Device device, const Gradient& gradient) {
  return gradient.defined() && gradient.values.device() == device;
}

/// The same over the gradients on the host.
template <class Term, class Combine>
double fold(std::string_view operation, const std::vector<Gradient>& gradients, Term term,
            Combine combine) {
  double total = 0;
  for (const Gradient& gradient : gradients) {
    if (!is_on(Device::cpu, gradient)) continue;
    const Tensor packed = kernels::contiguous(gradient.values);
    detail::dispatch_real(packed.dtype(), operation, [&]<class T>(T) {
      const auto* data = static_cast<const T*>(packed.view().data());
      total = combine(total, fold(data, packed.numel(), term, combine));
    });
  }
  return total;
}

/// Each p has a loop of its own, which vectorises.
double total_on_host(std::string_view operation, const std::vector<Gradient>& gradients, double p) {
  const auto magnitude = [](double x) { return std::abs(x); };
  const auto square = [](double x) { return x * x; };
  const auto power = [p](double x) { return std::pow(std::abs(x), p); };
  const auto larger = [](double a, double b) { return a > b || std::isnan(a) ? a : b; };
  if (p == 2) return fold(operation, gradients, square, std::plus());
  if (p == 1) return fold(operation, gradients, magnitude, std::plus());
  if (std::isinf(p)) return fold(operation, gradients, magnitude, larger);
  return fold(operation, gradients, power, std::plus());
}

/// On the GPU if any gradient is.
Norm norm_of(std::string_view operation, const std::vector<Gradient>& gradients, double p) {
  if (std::isnan(p) || p <= 0) fail("{}: norm_type must be above 0, not {}", operation, p);
  const kernels::PowerSum sum{p, total_on_host(operation, gradients, p)};
  std::vector<Tensor> packed;
  std::vector<detail::gpu::ContiguousOperands> floats;
  std::vector<detail::gpu::ContiguousOperands> doubles;
  for (const Gradient& gradient : gradients) {
    if (!is_on(Device::cuda, gradient)) continue;
    detail::require_real(gradient.values.dtype(), operation);
    const ConstView values = packed.emplace_back(kernels::contiguous(gradient.values)).view();
    auto* data = static_cast<std::byte*>(const_cast<void*>(values.data()));
    (values.dtype() == DType::float32 ? floats : doubles).push_back({{data}, values.numel()});
  }
  if (packed.empty()) return Norm(sum.finish(0));
  const Tensor norm = Tensor::empty({}, DType::float64, Device::cuda);
  const View out = norm.mutable_view();
  kernels::norm_on_gpu(out.stream(), sum, floats, doubles, static_cast<double*>(out.data()));
  return Norm(norm);
}

template <class T>
struct Scale {
  COHORT_HOST_DEVICE void operator()(T& value) const { value *= factor; }

  T factor;
};

void clip_on_host(const std::vector<Gradient>& gradients, double norm, double max_norm) {
  double factor = 1;
  kernels::ClipFactor{max_norm}(factor, norm);
  if (factor == 1) return;
  for (const Gradient& gradient : gradients) {
    if (!is_on(Device::cpu, gradient)) continue;
    detail::dispatch_real(gradient.values.dtype(), "clip_grad_norm", [&]<class T>(T) {
      detail::map<T>(Scale<T>{static_cast<T>(factor)}, gradient.values.mutable_view());
    });
  }
}

/// Scales even by 1, since only the GPU knows the factor.
void clip_on_gpu(const std::vector<Gradient>& gradients, const Tensor& norm, double max_norm) {
  const Tensor factor = Tensor::empty({}, DType::float64, Device::cuda);
  const View scale = factor.mutable_view();
  detail::gpu::map_anywhere<double, const double>(kernels::ClipFactor{max_norm}, scale,
                                                  kernels::moved(norm, Device::cuda).view());
  std::vector<detail::gpu::ArrayCopy> transfers;
  for (const Gradient& gradient : gradients) {
    if (!is_on(Device::cuda, gradient)) continue;
    const View values = gradient.values.mutable_view();
    transfers.push_back({values, values});
  }
  detail::gpu::copy_all(scale.stream(), transfers,
                        {.device_scale = static_cast<const double*>(scale.data())});
}

/// Scaling in place would scale shared elements more than once.
void check_scalable(const std::vector<Gradient>& gradients) {
  std::unordered_set<const void*> seen;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() || gradients[i].values.numel() == 0) continue;
    const ConstView values = gradients[i].values.view();
    if (detail::overlaps_itself(values) || !seen.insert(values.data()).second) {
      fail(
          "clip_grad_norm: gradient {} shares elements with itself or an earlier one; list each "
          "parameter once, and clone() a shared gradient",
          i);
    }
  }
}

std::vector<Gradient> gradients_of(const std::vector<Tensor>& parameters) {
  std::vector<Gradient> gradients;
  gradients.reserve(parameters.size());
  for (const Tensor& parameter : parameters) {
    gradients.push_back(detail::autograd::gradient_for(parameter, autograd::GradientUse::read));
  }
  return gradients;
}

/// Reports the scaling to the parameters' step guards. Guarded gradients are equal on all ranks, so
/// if all are guarded the arguments determine the factor, and it need not be read from a GPU. With
/// any other gradient, the norm may differ between ranks.
void report_scaling(const std::vector<Tensor>& parameters, const Norm& norm, double max_norm,
                    double norm_type) {
  std::vector<detail::optim::GuardedLeaf::Guard> guards;
  detail::Hash arguments;
  arguments.add(std::bit_cast<std::uint64_t>(max_norm), std::bit_cast<std::uint64_t>(norm_type));
  bool all_guarded = true;
  for (const Tensor& parameter : parameters) {
    if (!gradient_of(parameter).defined()) continue;
    const auto hook = detail::autograd::hook_of(parameter);
    const auto* const leaf = dynamic_cast<const detail::optim::GuardedLeaf*>(hook.get());
    auto guard = leaf != nullptr ? leaf->guard() : detail::optim::GuardedLeaf::Guard{};
    if (guard.guard) {
      arguments.add(guards.emplace_back(std::move(guard)).parameter);
    } else {
      all_guarded = false;
    }
  }
  if (guards.empty()) return;
  std::uint64_t how = arguments.value();
  if (!all_guarded || norm.tensor().device() == Device::cpu) {
    double factor = 1;
    kernels::ClipFactor{max_norm}(factor, norm);
    if (factor == 1) return;
    how = std::bit_cast<std::uint64_t>(factor);
  }
  for (const auto& [guard, parameter] : guards) guard->note_scaling(parameter, how);
}

}  // namespace

Norm grad_norm(const std::vector<Tensor>& parameters, const NormOptions& options) {
  return grad_norm(gradients_of(parameters), options);
}

Norm grad_norm(const std::vector<Gradient>& gradients, const NormOptions& options) {
  return norm_of("grad_norm", gradients, options.norm_type);
}

Norm clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm,
                    const ClipOptions& options) {
  Norm norm = clip_grad_norm(gradients_of(parameters), max_norm, options);
  report_scaling(parameters, norm, max_norm, options.norm_type);
  return norm;
}

Norm clip_grad_norm(const std::vector<Gradient>& gradients, double max_norm,
                    const ClipOptions& options) {
  if (std::isnan(max_norm) || max_norm < 0) {
    fail("clip_grad_norm: max_norm must be at least 0, not {}", max_norm);
  }
  check_scalable(gradients);
  Norm norm = norm_of("clip_grad_norm", gradients, options.norm_type);
  if (options.error_if_nonfinite) detail::optim::require_finite_norm(norm);
  detail::optim::clip_to(gradients, norm.tensor(), max_norm);
  return norm;
}

}  // namespace cohort::optim

void cohort::detail::optim::require_finite_norm(double norm) {
  if (std::isfinite(norm)) return;
  fail<StateError>(
      "clip_grad_norm: the norm of the gradients is {}; skip this step or lower the learning rate",
      norm);
}

void cohort::detail::optim::clip_to(const std::vector<Gradient>& gradients, const Tensor& norm,
                                    double max_norm) {
  const auto any_on = [&](Device device) {
    return std::ranges::any_of(gradients,
                               [&](const Gradient& each) { return optim::is_on(device, each); });
  };
  if (any_on(Device::cuda)) optim::clip_on_gpu(gradients, norm, max_norm);
  if (any_on(Device::cpu)) optim::clip_on_host(gradients, norm.item(), max_norm);
}
