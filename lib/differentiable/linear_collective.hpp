#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/counts.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/comm/reduce_op.hpp>

#include "differentiable/loss_weight.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::differentiable {

/// A collective as a linear map from all ranks' inputs to their results, for any tensor library.
/// Its gradient is its adjoint, which is another such collective.
class LinearCollective {
 public:
  enum class Kind : std::uint8_t {
    all_reduce,
    all_gather,
    reduce_scatter,
    all_to_all,
    broadcast,
    reduce,  ///< Only as an adjoint. It gives zeros to all but the root.
  };

  struct Options {
    ReduceOp op = ReduceOp::sum;
    int root = 0;
    std::optional<Counts> rows{};  ///< For an `all_to_all` of unequal shares.
  };

  /// What `check` finds, which is consistent among the ranks.
  struct Checked {
    bool needs_gradient = false;
    double input_factor = 1;
    double result_factor = 1;
  };

  LinearCollective(const Group& group, Kind kind, Options options)
      : group_(group), called_as_(kind), kind_(kind), options_(std::move(options)) {}

  /// The public name, which an adjoint keeps.
  const char* name() const noexcept;

  /// Collective. Checks the ranks' arguments, and finds the shape of the result.
  Checked check(const Input& input, const LossWeight& weight);

  // These are for after `check`.
  const Shape& result_shape() const noexcept { return result_shape_; }
  void run(const Input& input, const Output& result) const;
  LinearCollective adjoint() const;

 private:
  bool is_adjoint() const noexcept { return adjoint_of_ != 0; }
  std::string describe(const ConstView& input) const;
  void validate(const Layout& input) const;
  void plan(const Layout& input, bool equal_rows);
  Counts elements_of(const Counts& rows) const;

  Group group_;
  Kind called_as_;
  Kind kind_;
  Options options_;
  std::int64_t serial_ = 0;      ///< The same on all ranks, and different for each application.
  std::int64_t adjoint_of_ = 0;  ///< That application's serial.
  Shape input_shape_;
  Shape result_shape_;
  std::optional<Counts> result_rows_;  ///< From each rank, if unequal. `options_` has the input's.
};

/// Applies `collective` to a tensor of some library, which supplies
///
///     static Array empty(const Array& like, const Shape& shape);
///     static Array record(const LinearCollective& adjoint, Array result, const Array& input);
///
/// The backward function that `record` attaches calls this with the adjoint and the gradient.
template <class Library, class Array>
Array apply_collective(LinearCollective collective, const Array& x, const LossWeight& weight = {}) {
  const auto scaled = [](const Array& values, double factor) -> Array {
    if (factor == 1) return values;
    if (factor != 0) return values.detach() * factor;
    // The gradient of a loss without samples may be NaN.
    Array zeros = Library::empty(values, Input(values).view.shape());
    gpu::fill(Output(zeros).view, 0);
    return zeros;
  };
  const LinearCollective::Checked checked = collective.check(x, weight);
  Array result = Library::empty(x, collective.result_shape());
  collective.run(scaled(x, checked.input_factor), result);
  result = scaled(result, checked.result_factor);
  if (!checked.needs_gradient) return result;
  return Library::record(collective.adjoint(), std::move(result), x);
}

}  // namespace cohort::detail::differentiable
