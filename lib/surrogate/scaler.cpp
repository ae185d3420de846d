#include "surrogate/scaler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "core/copy.hpp"
#include "core/report.hpp"
#include "surrogate/fields.hpp"

namespace cohort::detail {
namespace {

using surrogate::Standardize;

std::size_t pools_of(const surrogate::Field& field) {
  if (field.standardize == Standardize::none) return 0;
  if (field.standardize == Standardize::field || field.shape.empty()) return 1;
  return field.standardize == Standardize::channel ? field.shape[0] : element_count(field.shape);
}

/// Each pool's sum of `term(value, pool)`, for values of shape [samples, pools, members].
template <class Term>
void add_up(const Tensor& values, double* sums, Term term) {
  const auto* next = static_cast<const double*>(values.view().data());
  const Shape& shape = values.shape();
  for (std::int64_t sample = 0; sample < shape[0]; ++sample) {
    for (std::int64_t pool = 0; pool < shape[1]; ++pool) {
      for (std::int64_t member = 0; member < shape[2]; ++member) sums[pool] += term(*next++, pool);
    }
  }
}

}  // namespace

Scaler::Scaler(const surrogate::Description& description, surrogate::Field field, std::string key)
    : field_(std::move(field)),
      key_(std::move(key)),
      dtype_(description.dtype),
      device_(description.device),
      means_(pools_of(field_)),
      variances_(means_.size()) {}

Tensor Scaler::collect(const surrogate::Samples& array) const {
  if (!scales()) return {};
  const Tensor values = read(array, DType::float64, Device::cpu);
  const auto pools = std::ssize(means_);
  return reshape(values, {values.size(0), pools, element_count(field_.shape) / pools});
}

void Scaler::fit(std::string_view operation, const Group& group, const Tensor& values) {
  if (!scales()) return;
  const std::size_t pools = means_.size();
  std::vector<double> centres(pools + 1);
  add_up(values, centres.data(), [](double x, std::int64_t) { return x; });
  centres.back() = static_cast<double>(values.size(0) * values.size(2));
  all_reduce(group, centres);
  const double added = centres.back();
  if (added == 0) return;
  for (double& centre : centres) centre /= added;

  // Deviations from a rough mean do not cancel as raw squares would, and their sum corrects it.
  std::vector<double> sums(2 * pools);
  const auto deviation = [&](double x, std::int64_t pool) { return x - centres[pool]; };
  add_up(values, sums.data(), deviation);
  add_up(values, sums.data() + pools,
         [&](double x, std::int64_t pool) { return deviation(x, pool) * deviation(x, pool); });
  all_reduce(group, sums);

  const double share = added / (static_cast<double>(count_) + added);
  for (std::size_t pool = 0; pool < pools; ++pool) {
    const double offset = sums[pool] / added;
    const double variance = std::max(sums[pools + pool] / added - offset * offset, 0.0);
    const double gap = centres[pool] + offset - means_[pool];
    means_[pool] += share * gap;
    variances_[pool] =
        (1 - share) * variances_[pool] + share * variance + share * (1 - share) * gap * gap;
    if (!std::isfinite(variances_[pool])) {
      fail("{}: the variance of '{}' overflows; pass it in larger units", operation, field_.name);
    }
  }
  count_ += static_cast<std::int64_t>(added);
  refresh();
}

void Scaler::save(NamedTensors& statistics) const {
  if (!scales()) return;
  statistics.push_back({key_ + ".count", Tensor::from(count_)});
  statistics.push_back({key_ + ".mean", Tensor::from(means_)});
  statistics.push_back({key_ + ".variance", Tensor::from(variances_)});
}

void Scaler::load(const NamedTensors& statistics) {
  if (!scales()) return;
  const Shape pools{means_.size()};
  count_ = find_tensor(statistics, key_ + ".count", {}).item<std::int64_t>();
  means_ = find_tensor(statistics, key_ + ".mean", pools).to_vector<double>();
  variances_ = find_tensor(statistics, key_ + ".variance", pools).to_vector<double>();
  refresh();
}

std::vector<double> Scaler::for_each_element(const std::vector<double>& pooled) const {
  std::vector<double> values(static_cast<std::size_t>(element_count(field_.shape)));
  const std::size_t members = values.size() / pooled.size();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = pooled[i / members];
  return values;
}

std::vector<double> Scaler::shifts() const {
  return for_each_element(scales() ? means_ : std::vector{0.0});
}

std::vector<double> Scaler::spreads() const {
  std::vector<double> spreads(std::max<std::size_t>(means_.size(), 1), 1.0);
  for (std::size_t pool = 0; pool < means_.size(); ++pool) {
    // What varies only by rounding is a constant, which is shifted but not scaled.
    const double noise = 16 * std::numeric_limits<double>::epsilon() * std::abs(means_[pool]);
    const double deviation = std::sqrt(variances_[pool]);
    if (deviation > noise) spreads[pool] = deviation;
  }
  return for_each_element(spreads);
}

void Scaler::refresh() {
  shift_ = Tensor::from(shifts(), field_.shape).to(device_);
  spread_ = Tensor::from(spreads(), field_.shape).to(device_);
  inverse_spread_ = 1.0 / spread_;
}

Tensor Scaler::read(const surrogate::Samples& array, DType dtype, Device device) const {
  const ConstView view = samples_first(field_, array);
  Tensor values = Tensor::empty(view.shape(), dtype, device);
  if (view.numel() > 0) copy(values.mutable_view(), view);
  return values;
}

void Scaler::write(const Tensor& values, const surrogate::MutableSamples& array) const {
  copy(samples_first(field_, array), values.view());
}

Tensor Scaler::to_model(const surrogate::Samples& array) const {
  if (!scales()) return read(array, dtype_, device_);
  return cast((read(array, DType::float64, device_) - shift_) * inverse_spread_, dtype_);
}

void Scaler::from_model(const Tensor& values, const surrogate::MutableSamples& array) const {
  write(scales() ? cast(values.detach(), DType::float64) * spread_ + shift_ : values, array);
}

Tensor Scaler::gradient_to_model(const surrogate::Samples& array) const {
  if (!scales()) return read(array, dtype_, device_);
  return cast(read(array, DType::float64, device_) * spread_, dtype_);
}

void Scaler::gradient_from_model(const Tensor& gradient,
                                 const surrogate::MutableSamples& array) const {
  write(scales() ? cast(gradient, DType::float64) * inverse_spread_ : gradient, array);
}

Scalers::Scalers(const surrogate::Description& description) {
  for (const surrogate::Field& field : description.inputs) {
    inputs.emplace_back(description, field, fmt::format("inputs.{}", inputs.size()));
  }
  for (const surrogate::Field& field : description.outputs) {
    outputs.emplace_back(description, field, fmt::format("outputs.{}", outputs.size()));
  }
}

bool Scalers::are_fitted() const noexcept {
  return std::ranges::all_of(inputs, &Scaler::is_fitted) &&
         std::ranges::all_of(outputs, &Scaler::is_fitted);
}

void Scalers::require_fitted(std::string_view operation) const {
  if (are_fitted()) return;
  fail<StateError>(
      "{}: the description standardises fields, but the trainer has seen no samples to fit them "
      "to. Call its fit_standardization or train first",
      operation);
}

NamedTensors Scalers::statistics() const {
  NamedTensors statistics;
  for (const Scaler& scaler : inputs) scaler.save(statistics);
  for (const Scaler& scaler : outputs) scaler.save(statistics);
  return statistics;
}

void Scalers::load(const NamedTensors& statistics) {
  for (Scaler& scaler : inputs) scaler.load(statistics);
  for (Scaler& scaler : outputs) scaler.load(statistics);
}

std::vector<Tensor> Scalers::model_inputs(const surrogate::Fields& arrays) const {
  std::vector<Tensor> values(inputs.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = inputs[i].to_model(arrays.all()[i]);
  return values;
}

void Scalers::write_outputs(const std::vector<Tensor>& values,
                            const surrogate::MutableFields& arrays) const {
  for (std::size_t i = 0; i < arrays.all().size(); ++i) {
    outputs[i].from_model(values[i], arrays.all()[i]);
  }
}

Tensor Scalers::contract(const std::vector<Tensor>& values,
                         const surrogate::Fields& gradients) const {
  Tensor total;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Tensor term = sum(values[i] * outputs[i].gradient_to_model(gradients.all()[i]));
    total = total.defined() ? total + term : term;
  }
  return total;
}

}  // namespace cohort::detail
