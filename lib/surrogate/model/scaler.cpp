#include "surrogate/model/scaler.hpp"

#include <algorithm>
#include <cmath>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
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
      statistics_(pools_of(field_)) {}

Tensor Scaler::by_pool(const Tensor& values) const {
  const auto pools = static_cast<std::int64_t>(statistics_.pools());
  return reshape(values, {values.size(0), pools, element_count(field_.shape) / pools});
}

Tensor Scaler::collect(const surrogate::Samples& array) const {
  return scales() ? by_pool(read(array, DType::float64, Device::cpu)) : Tensor();
}

void Scaler::fit(std::string_view operation, const Group& group, const Tensor& values) {
  if (!scales()) return;
  const std::size_t pools = statistics_.pools();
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

  FieldStatistics batch(pools);
  batch.count = static_cast<std::int64_t>(added);
  for (std::size_t pool = 0; pool < pools; ++pool) {
    const double offset = sums[pool] / added;
    batch.means[pool] = centres[pool] + offset;
    batch.variances[pool] = std::max(sums[pools + pool] / added - offset * offset, 0.0);
  }
  FieldStatistics all = statistics_;
  all.merge(batch);
  if (!all.are_finite()) {
    fail("{}: the variance of '{}' overflows; pass it in larger units", operation, field_.name);
  }
  set_statistics(std::move(all));
}

FieldStatistics Scaler::statistics_of(std::span<const double> sums, std::int64_t samples) const {
  const std::size_t pools = statistics_.pools();
  FieldStatistics batch(pools);
  if (!scales()) return batch;
  batch.count = samples * (element_count(field_.shape) / static_cast<std::int64_t>(pools));
  for (std::size_t pool = 0; pool < pools; ++pool) {
    const double mean = sums[pool] / static_cast<double>(batch.count);
    const double square = sums[pools + pool] / static_cast<double>(batch.count);
    const double variance = square - mean * mean;
    const double spread = statistics_.of(pool).spread();
    batch.means[pool] = statistics_.means[pool] + mean * spread;
    // For a constant, the difference holds only the rounding of the sums.
    batch.variances[pool] = variance < 1e-10 * square ? 0 : variance * spread * spread;
  }
  return batch;
}

void Scaler::save(NamedTensors& statistics) const {
  if (scales()) statistics_.save(key_, statistics);
}

void Scaler::load(const NamedTensors& statistics) {
  if (!scales()) return;
  FieldStatistics loaded(statistics_.pools());
  loaded.load(key_, statistics);
  set_statistics(std::move(loaded));
}

std::vector<double> Scaler::for_each_element(const std::vector<double>& pooled) const {
  std::vector<double> values(static_cast<std::size_t>(element_count(field_.shape)));
  const std::size_t members = values.size() / pooled.size();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = pooled[i / members];
  return values;
}

std::vector<double> Scaler::shifts() const {
  return for_each_element(scales() ? statistics_.means : std::vector{0.0});
}

std::vector<double> Scaler::spreads() const {
  std::vector<double> spreads(std::max<std::size_t>(statistics_.pools(), 1), 1.0);
  for (std::size_t pool = 0; pool < statistics_.pools(); ++pool) {
    spreads[pool] = statistics_.of(pool).spread();
  }
  return for_each_element(spreads);
}

void Scaler::set_statistics(FieldStatistics statistics) {
  statistics_ = std::move(statistics);
  shift_ = Tensor::from(shifts(), field_.shape).to(device_);
  spread_ = Tensor::from(spreads(), field_.shape).to(device_);
  inverse_spread_ = 1.0 / spread_;
}

Tensor Scaler::read(const surrogate::Samples& array, DType dtype, Device device) const {
  const ConstView view = samples_first(field_, array);
  Tensor values = Tensor::empty(view.shape(), dtype, device);
  if (view.numel() > 0) gpu::copy(values.mutable_view(), view);
  const Shape shape =
      with_samples(place(field_.shape, array.view, array.sample_dim)->samples, field_.shape);
  return view.shape() == shape ? values : reshape(values, shape);
}

void Scaler::write(const Tensor& values, const surrogate::MutableSamples& array) const {
  const View view = samples_first(field_, array);
  const Tensor shaped =
      values.shape() == view.shape() ? values : reshape(values.detach(), view.shape());
  gpu::copy(view, shaped.view());
}

Tensor Scaler::standardized(const surrogate::Samples& array) const {
  return (read(array, DType::float64, device_) - shift_) * inverse_spread_;
}

Tensor Scaler::sums(const surrogate::Samples& array) const {
  const Tensor values = by_pool(standardized(array));
  return concatenate({sum(values, {0, 2}), sum(values * values, {0, 2})}, 0);
}

Tensor Scaler::to_model(const surrogate::Samples& array) const {
  return scales() ? cast(standardized(array), dtype_) : read(array, dtype_, device_);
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
      "to. Call Trainer::fit_standardization or Trainer::train first",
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
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = inputs[i].to_model(arrays.all()[i]);
  }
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

}  // namespace cohort::detail::surrogate
