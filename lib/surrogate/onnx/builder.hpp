#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "surrogate/onnx/importer.hpp"

namespace cohort::detail::surrogate::onnx {

using Integers = std::vector<std::int64_t>;

inline constexpr int no_axis = -1;

/// How a number that is known at load depends on the batch.
enum class Symbol : std::uint8_t {
  none,
  batch_size,    ///< It is multiplied by the number of samples.
  sample_index,  ///< It is its sample's position in the batch.
  other,         ///< In some other way, so that only its tensor's shape is of use.
};

/// An ONNX tensor, as it is for one sample. With N samples the extent of `batch_axis` is N times as
/// large, and each sample has a consecutive part of that axis.
struct Value {
  bool is_constant() const noexcept { return node < 0; }
  std::int64_t size() const { return element_count(shape); }
  int rank() const noexcept { return shape.size(); }
  Symbol symbol(std::int64_t index) const {
    return symbols.empty() ? Symbol::none : symbols[index];
  }

  DType dtype = DType::float32;
  Shape shape{};
  int batch_axis = no_axis;
  NodeId node = -1;
  // For a constant.
  Array values{};
  std::vector<Symbol> symbols{};  ///< Empty if no element has one.
  std::string name{};
  bool is_trainable = false;
  bool keeps_zeros = false;  ///< In training, since they may come from a mask.
  std::shared_ptr<const std::vector<Value>> items{};  ///< If it is a sequence instead.
};

/// Clamps far beyond any extent, since INT64_MAX stands for "to the end".
std::int64_t to_integer(double value);

/// Counts a negative index from the end, and throws unless it is then below `count`.
std::int64_t wrap_index(std::int64_t index, std::int64_t count, std::string_view what = "axis");

/// The product of the extents from `first` to before `end`.
std::int64_t extent_of(const Shape& shape, int first, int end);

Value constant(DType dtype, const Shape& shape, std::vector<double> values);
Value trainable(Value value);

/// The same elements in another shape.
Value viewed(Value x, const Shape& shape, int batch_axis);
Value unsqueezed(const Value& x, int axis);

/// Turns operations on tensors into nodes of a `Graph`, or computes them if they are on constants.
/// It follows the batch through each, and throws `MixesSamples` where samples would meet.
class Builder {
 public:
  /// `batch_size` is the one that the model fixes, or 0.
  Builder(std::int64_t batch_size, const Limits& limits)
      : batch_size_(batch_size), limits_(limits) {}

  Graph& graph() noexcept { return graph_; }
  DType widest_dtype() const noexcept { return widest_; }
  std::int64_t batch_size() const noexcept { return batch_size_; }

  /// Counts a result against the limit, before any memory is taken for it. Returns its size.
  std::int64_t reserve(const Shape& shape);

  Value input(DType dtype, const Shape& shape, int batch_axis);
  NodeId node_of(const Value& x);

  /// For an operation that moves or picks elements along `axis`. That can be the batch's only if a
  /// batch is one sample, which from then on has no such axis.
  Value across(Value x, int axis) const;

  /// `x` with `axis` as its batch axis, on which a sample has `extent`. A constant of a fixed batch
  /// qualifies if it is the same for each sample.
  Value batched(Value x, int axis, std::int64_t extent);

  // Rearranging.
  /// Picks from the elements of the sources, joined.
  Value take(const std::vector<Value>& sources, const Integers& indices, const Shape& shape,
             int batch_axis);
  /// The position of each element of a strided array.
  Integers positions(const Shape& shape, const Strides& strides);
  /// Along one axis. A negative index gives `fill`.
  Value pick(const Value& x, int axis, const Integers& indices, const Value& fill = {});
  Value slice(const Value& x, int axis, std::int64_t first, std::int64_t count);
  Value permute(const Value& x, const Dims& order);
  Value expand(const Value& x, const Shape& shape, int batch_axis);
  Value concatenate(std::vector<Value> parts, int axis);

  // Computing. Operands broadcast.
  Value cast(const Value& x, DType dtype);
  Value apply(Unary function, const Value& x);
  Value apply(Binary function, const Value& a, const Value& b);
  Value apply(Binary function, const Value& a, double b);
  Value apply(Binary function, double a, const Value& b);
  Value select(const Value& condition, const Value& a, const Value& b);
  /// By add, multiply, min or max. The axes stay, with an extent of 1.
  Value reduce(Binary function, const Value& x, const Dims& axes);
  /// The last axis of `x`, which is no constant, times a constant matrix.
  Value linear(const Value& x, const Value& matrix);

 private:
  using Emit = std::function<NodeId(Graph&, const std::vector<NodeId>&)>;

  Value broadcast(std::vector<Value>& operands);
  Value compute(Value result, const std::vector<Value>& operands, const Emit& emit);
  Value with_node(Value result, NodeId node);
  double largest_magnitude(NodeId id);
  ConstantId constant_of(const Value& x);
  bool is_sigmoid_of(const Value& gate, const Value& x) const;
  std::optional<Value> with_bias(const Value& product, const Value& bias);

  Graph graph_;
  std::int64_t batch_size_;
  Limits limits_;
  std::int64_t reserved_ = 0;
  DType widest_ = DType::float32;
  std::vector<double> magnitudes_;  ///< Bounds on the first nodes' values.
  std::map<std::tuple<const void*, std::int64_t, std::int64_t, std::string>, ConstantId> constants_;
};

}  // namespace cohort::detail::surrogate::onnx
