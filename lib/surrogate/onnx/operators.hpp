#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "surrogate/onnx/builder.hpp"

namespace cohort::detail::surrogate::onnx {

/// One node, as its operator sees it. An attribute that the operator never asks for makes the node
/// unsupported, so that a later opset cannot change a result unnoticed.
struct Call {
  bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  /// A tensor that is required.
  const Value& operator[](std::size_t input) const;
  std::vector<Value> all() const;
  const std::vector<Value>& sequence(std::size_t input) const;

  /// The numbers of an input that must be known at load, and not depend on the batch.
  std::vector<double> numbers(std::size_t input) const;
  double scalar(std::size_t input) const;

  const AttributeProto* attribute(std::string_view name);
  double number(std::string_view name, std::optional<double> fallback = {});
  std::int64_t integer(std::string_view name, std::optional<double> fallback = {});
  std::string_view text(std::string_view name, std::string_view fallback);
  /// A list that earlier opsets give as an attribute, and later ones as an input.
  std::optional<Integers> list(std::string_view name, std::size_t input = SIZE_MAX);
  /// The attribute "axis" of a tensor of that rank.
  int axis(int rank, std::optional<double> fallback = {});

  Builder& builder;
  ModelFiles& files;
  std::int64_t opset;
  std::size_t output_count;
  std::vector<std::optional<Value>> inputs{};
  std::vector<AttributeProto> attributes{};
  std::vector<std::string_view> asked{};
  std::vector<Value> further_outputs{};
};

/// Returns the first output.
using Operator = Value (*)(Call&);
using Operators = std::map<std::string_view, Operator>;

Operators math_operators();
Operators layer_operators();
Operators shape_operators();

Value value_of(const TensorProto& tensor, ModelFiles& files);

Value sequence_of(Builder& builder, std::vector<Value> tensors);

/// Counts negative axes from the end, and refuses repeats.
Dims axes_in(const Integers& axes, int rank);

/// Without these axes, whose extent is 1.
Value squeezed(const Builder& builder, Value x, const Dims& axes);

}  // namespace cohort::detail::surrogate::onnx
