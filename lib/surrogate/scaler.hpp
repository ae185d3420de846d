#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort {
class Group;
}

namespace cohort::detail {

/// Takes one field between the caller's units and the model's. It scales in float64, so that a
/// small signal on a large mean survives in a float32 model. Copies are independent.
class Scaler {
 public:
  /// `key` starts the names of its statistics.
  Scaler(const surrogate::Description& description, surrogate::Field field, std::string key);

  const surrogate::Field& field() const noexcept { return field_; }
  bool scales() const noexcept { return field_.standardize != surrogate::Standardize::none; }
  bool is_fitted() const noexcept { return !scales() || count_ > 0; }

  /// This rank's values, in the form that `fit` takes.
  Tensor collect(const surrogate::Samples& array) const;

  /// Collective. Adds all ranks' values to the statistics.
  void fit(std::string_view operation, const Group& group, const Tensor& values);

  void save(NamedTensors& statistics) const;
  void load(const NamedTensors& statistics);

  /// For each element of a sample: the model sees (x - shift) / spread.
  std::vector<double> shifts() const;
  std::vector<double> spreads() const;

  Tensor to_model(const surrogate::Samples& array) const;
  void from_model(const Tensor& values, const surrogate::MutableSamples& array) const;

  // The same for a gradient by an output, and by an input.
  Tensor gradient_to_model(const surrogate::Samples& array) const;
  void gradient_from_model(const Tensor& gradient, const surrogate::MutableSamples& array) const;

 private:
  Tensor read(const surrogate::Samples& array, DType dtype, Device device) const;
  void write(const Tensor& values, const surrogate::MutableSamples& array) const;
  std::vector<double> for_each_element(const std::vector<double>& pooled) const;
  void refresh();

  surrogate::Field field_;
  std::string key_;
  DType dtype_;
  Device device_;
  /// How many values are behind each mean.
  std::int64_t count_ = 0;
  /// One for each pool of elements that share them.
  std::vector<double> means_;
  std::vector<double> variances_;
  Tensor shift_;
  Tensor spread_;
  Tensor inverse_spread_;
};

/// A scaler for each field.
struct Scalers {
  explicit Scalers(const surrogate::Description& description);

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

}  // namespace cohort::detail
