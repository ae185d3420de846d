#include <cohort/optim/clip.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <unordered_set>

#include "core/copy.hpp"
#include "core/dispatch.hpp"
#include "core/map.hpp"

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

template <class Term, class Combine>
double fold(std::string_view operation, const std::vector<Gradient>& gradients, Term term,
            Combine combine) {
  double total = 0;
  for (const Gradient& gradient : gradients) {
    if (!gradient.defined()) continue;
    const Tensor& values = gradient.values;
    detail::require_host(values.device(), operation);
    const Tensor packed = values.is_contiguous() ? values : values.clone();
    detail::dispatch_real(packed.dtype(), operation, [&]<class T>(T) {
      const auto* data = static_cast<const T*>(packed.view().data());
      total = combine(total, fold(data, packed.numel(), term, combine));
    });
  }
  return total;
}

double norm_of(std::string_view operation, const std::vector<Gradient>& gradients, double p) {
  if (std::isnan(p) || p <= 0) fail("{}: norm_type must be above 0, not {}", operation, p);
  const auto magnitude = [](double x) { return std::abs(x); };
  const auto square = [](double x) { return x * x; };
  const auto power = [p](double x) { return std::pow(std::abs(x), p); };
  const auto larger = [](double a, double b) { return a > b || std::isnan(a) ? a : b; };
  if (p == 2) return std::sqrt(fold(operation, gradients, square, std::plus()));
  if (p == 1) return fold(operation, gradients, magnitude, std::plus());
  if (std::isinf(p)) return fold(operation, gradients, magnitude, larger);
  return std::pow(fold(operation, gradients, power, std::plus()), 1 / p);
}

template <class T>
struct Scale {
  COHORT_HOST_DEVICE void operator()(T& value) const { value *= factor; }

  T factor;
};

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
    gradients.push_back(autograd::gradient_for(parameter, autograd::GradientUse::read));
  }
  return gradients;
}

}  // namespace

Norm grad_norm(const std::vector<Tensor>& parameters, double norm_type) {
  return grad_norm(gradients_of(parameters), norm_type);
}

Norm grad_norm(const std::vector<Gradient>& gradients, double norm_type) {
  return Norm(norm_of("grad_norm", gradients, norm_type));
}

Norm clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm,
                    const ClipOptions& options) {
  return clip_grad_norm(gradients_of(parameters), max_norm, options);
}

Norm clip_grad_norm(const std::vector<Gradient>& gradients, double max_norm,
                    const ClipOptions& options) {
  if (std::isnan(max_norm) || max_norm < 0) {
    fail("clip_grad_norm: max_norm must be at least 0, not {}", max_norm);
  }
  check_scalable(gradients);
  const double norm = norm_of("clip_grad_norm", gradients, options.norm_type);
  if (options.error_if_nonfinite && !std::isfinite(norm)) {
    fail<StateError>(
        "clip_grad_norm: the norm of the gradients is {}; skip this step or lower the "
        "learning rate",
        norm);
  }
  const double factor = max_norm / (norm + 1e-6);
  if (factor >= 1) return Norm(norm);
  for (const Gradient& gradient : gradients) {
    if (!gradient.defined()) continue;
    detail::dispatch_real(gradient.values.dtype(), "clip_grad_norm", [&]<class T>(T) {
      detail::map<T>(Scale<T>{static_cast<T>(factor)}, gradient.values.mutable_view());
    });
  }
  return Norm(norm);
}

}  // namespace cohort::optim
