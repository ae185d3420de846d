#include "optim/checks.hpp"

#include <cmath>
#include <unordered_map>

#include "autograd/graph.hpp"
#include "core/array/copy.hpp"
#include "core/array/dispatch.hpp"
#include "core/error/report.hpp"
#include "tensor/access.hpp"
#include "tensor/scatter.hpp"

namespace cohort::detail::optim {
namespace {

void check_device(std::string_view operation, const ConstView& parameter, std::string_view name,
                  const ConstView& array) {
  if (array.device() != parameter.device()) {
    fail("{}: {} is on {}, but the parameter is on {}", operation, name, to_string(array.device()),
         to_string(parameter.device()));
  }
}

void check_rows(std::string_view operation, const ConstView& parameter, const ConstView& rows) {
  if (parameter.ndim() == 0) fail("{}: a scalar cannot have a sparse gradient", operation);
  check_device(operation, parameter, "the list of rows", rows);
  if (rows.dtype() != DType::int64 || rows.ndim() != 1 || !rows.is_contiguous()) {
    fail("{}: a sparse gradient's rows must be a contiguous int64 vector, not {} with strides {}",
         operation, to_string(rows), to_string(rows.strides()));
  }
  if (rows.device() != Device::cpu)
    return kernels::check_rows_on_gpu(operation, rows, parameter.shape()[0]);
  std::int64_t previous = -1;
  for (const std::int64_t row : row_numbers(rows)) {
    if (row < 0 || row >= parameter.shape()[0]) {
      fail("{}: the gradient names row {}, but the parameter is {}", operation, row,
           to_string(parameter));
    }
    if (row <= previous) {
      fail("{}: a sparse gradient's rows must be ascending and distinct, but {} follows {}",
           operation, row, previous);
    }
    previous = row;
  }
}

/// Strided arrays may interleave without sharing an element, so they do not count as overlapping.
bool surely_overlap(const ConstView& a, const ConstView& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  return a.data() == b.data() || (a.is_contiguous() && b.is_contiguous() && spans_overlap(a, b));
}

/// Equal for two handles to the same elements, even if one was detached from the other.
const void* identity(const Tensor& tensor) {
  return tensor.numel() > 0 ? tensor.view().data() : &tensor::TensorAccess::data(tensor);
}

void check_parameter(std::string_view optimizer, std::size_t index, const Tensor& parameter) {
  if (!parameter.defined()) fail("{}: parameter {} is undefined", optimizer, index);
  if (!is_real(parameter.dtype())) {
    fail("{}: parameter {} is {}; only float32 and float64 can be trained", optimizer, index,
         to_string(parameter.layout()));
  }
  if (parameter.requires_grad() && autograd::find_leaf(parameter) == nullptr) {
    fail(
        "{}: parameter {} was computed from another tensor, and so never gets a gradient; pass "
        "that tensor, or detach() this one",
        optimizer, index);
  }
  if (overlaps_itself(parameter.layout())) {
    fail("{}: the strides {} of parameter {} make its elements overlap; clone() it", optimizer,
         to_string(parameter.layout().strides()), index);
  }
}

}  // namespace

void check_parameters(std::string_view optimizer, const std::vector<Tensor>& parameters,
                      std::span<const std::size_t> numbers) {
  std::unordered_map<const void*, std::size_t> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::size_t number = numbers.empty() ? i : numbers[i];
    check_parameter(optimizer, number, parameters[i]);
    const auto [first, is_new] = seen.emplace(identity(parameters[i]), number);
    if (!is_new) {
      fail(
          "{}: parameters {} and {} are the same {}, which each step would update twice; list it "
          "once",
          optimizer, first->second, number, to_string(parameters[i].layout()));
    }
  }
}

void require_non_negative(std::string_view operation, std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail("{}: {} must be finite and at least 0, not {}", operation, name, value);
  }
}

void check_gradient(std::string_view operation, const ConstView& parameter,
                    const optim::GradientView& gradient) {
  check_device(operation, parameter, "the gradient", gradient.values);
  Shape expected = parameter.shape();
  if (gradient.rows) {
    check_rows(operation, parameter, *gradient.rows);
    expected[0] = gradient.rows->numel();
  }
  if (gradient.values.dtype() != parameter.dtype() || gradient.values.shape() != expected) {
    fail("{}: the gradient is {}, but the parameter needs {}{}", operation,
         to_string(gradient.values), to_string(parameter.dtype()), to_string(expected));
  }
}

void check_update(std::string_view operation, std::span<const Written> arrays,
                  const optim::GradientView& gradient, std::int64_t step) {
  const View& parameter = arrays[0].view;
  require_real(parameter.dtype(), operation);
  check_gradient(operation, parameter, gradient);
  if (step < 1) fail("{}: steps are counted from 1, so there is no step {}", operation, step);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const auto& [name, view] = arrays[i];
    if (view.dtype() != parameter.dtype() || view.shape() != parameter.shape()) {
      fail("{}: {} is {}, but must match the parameter, {}", operation, name, to_string(view),
           to_string(parameter));
    }
    check_device(operation, parameter, name, view);
    if (overlaps_itself(view)) {
      fail("{}: the strides {} of {} make its elements overlap", operation,
           to_string(view.strides()), name);
    }
    for (const Written& other : arrays.first(i)) {
      if (surely_overlap(view, other.view)) {
        fail("{}: {} and {} share memory; give each its own", operation, other.name, name);
      }
    }
  }
}

}  // namespace cohort::detail::optim
