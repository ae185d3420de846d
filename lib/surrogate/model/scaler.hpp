#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>
#include <cohort/tensor/tensor.hpp>

#include "surrogate/model/statistics.hpp"

namespace cohort {
class Group;
}

namespace cohort::detail::surrogate {

/// Takes one field between the caller's units and the model's. It scales in float64, so that a
/// small signal on a large mean survives in a float32 model. Copies are independent.
class Scaler {
 public:
  /// `key` starts the names of its statistics.
  Scaler(const surrogate::Description& description, surrogate::Field field, std::string key);

  const surrogate::Field& field() const noexcept { return field_; }
  bool scales() const noexcept { return field_.standardize != surrogate::Standardize::none; }
  bool is_fitted() const noexcept { return !scales() || statistics_.count > 0; }
  const std::string& key() const noexcept { return key_; }

  const FieldStatistics& statistics() const noexcept { return statistics_; }
  void set_statistics(FieldStatistics statistics);

  /// This rank's values, in the form that `fit` takes.
  Tensor collect(const surrogate::Samples& array) const;

  /// Collective. Adds all ranks' values to the statistics.
  void fit(std::string_view operation, const Group& group, const Tensor& values);

  void save(NamedTensors& statistics) const;
  void load(const NamedTensors& statistics);

  /// For each element of a sample: the model sees (x - shift) / spread.
  std::vector<double> shifts() const;
  std::vector<double> spreads() const;

  /// A value for each pool, repeated for its elements.
  std::vector<double> for_each_element(const std::vector<double>& pooled) const;

  /// On the model's device: each pool's sum of the standardised values, and then each pool's sum of
  /// their squares. The field must be standardised.
  Tensor sums(const surrogate::Samples& array) const;

  /// The statistics of `samples` samples, from their `sums`.
  FieldStatistics statistics_of(std::span<const double> sums, std::int64_t samples) const;

  Tensor to_model(const surrogate::Samples& array) const;
  void from_model(const Tensor& values, const surrogate::MutableSamples& array) const;

  // The same for a gradient by an output, and by an input.
  Tensor gradient_to_model(const surrogate::Samples& array) const;
  void gradient_from_model(const Tensor& gradient, const surrogate::MutableSamples& array) const;

 private:
  Tensor read(const surrogate::Samples& array, DType dtype, Device device) const;
  void write(const Tensor& values, const surrogate::MutableSamples& array) const;
  /// In float64.
  Tensor standardized(const surrogate::Samples& array) const;
  /// Reshapes to [samples, pools, members].
  Tensor by_pool(const Tensor& values) const;

  surrogate::Field field_;
  std::string key_;
  DType dtype_;
  Device device_;
  FieldStatistics statistics_;
  Tensor shift_;
  Tensor spread_;
  Tensor inverse_spread_;
};

/// A scaler for each field.
struct Scalers {
  explicit Scalers(const surrogate::Description& description);

  /// Indices run through the inputs and then the outputs.
  std::size_t size() const noexcept { return inputs.size() + outputs.size(); }
  const Scaler& operator[](std::size_t i) const {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  }
  Scaler& operator[](std::size_t i) { return const_cast<Scaler&>(std::as_const(*this)[i]); }

  bool are_fitted() const noexcept;
  void require_fitted(std::string_view operation) const;

  NamedTensors statistics() const;
  void load(const NamedTensors& statistics);

  std::vector<Tensor> model_inputs(const surrogate::Fields& arrays) const;

  /// `arrays` may be empty.
  void write_outputs(const std::vector<Tensor>& values,
                     const surrogate::MutableFields& arrays) const;

  /// A number whose gradient by the model's outputs is the caller's `gradients`.
  Tensor contract(const std::vector<Tensor>& values, const surrogate::Fields& gradients) const;

  std::vector<Scaler> inputs;
  std::vector<Scaler> outputs;
};

}  // namespace cohort::detail::surrogate
