#pragma once

#include <concepts>
#include <memory>
#include <string_view>
#include <vector>

#include <cohort/tensor/tensor.hpp>

namespace cohort::detail::nn {
struct ModuleAccess;
}  // namespace cohort::detail::nn

namespace cohort::nn {

/// A shared handle to a model's parameters, buffers, children and training flag. A copy, even one
/// sliced to this class, refers to the same model. Derive from it, register what the module owns,
/// and define `operator()` with any signature:
///
///     struct Residual : nn::Module {
///       nn::Linear inner = register_module("inner", nn::Linear(64, 64));
///       Tensor operator()(const Tensor& x) const { return x + relu(inner(x)); }
///     };
///
/// Names and their order are PyTorch's. Nothing is cached, so lists reflect later registrations.
class Module {
 public:
  Module();

  // A name must not be empty or contain a dot. Registering it again, as the same kind of thing,
  // replaces the entry in its place: that is how weights are tied.

  /// Makes a float32 or float64 leaf require a gradient, adds it, and returns it.
  Tensor register_parameter(std::string_view name, const Tensor& parameter) const;

  /// Adds state that is saved and synchronised but not trained, and returns it without history.
  Tensor register_buffer(std::string_view name, const Tensor& buffer) const;

  /// Adds a child, and returns it.
  template <std::derived_from<Module> Child>
  Child register_module(std::string_view name, Child child) const {
    add_child(name, child);
    return child;
  }

  /// This module's own entry of that name, as now registered. Throws `ArgumentError` without one.
  Tensor parameter(std::string_view name) const;
  Tensor buffer(std::string_view name) const;
  Module child(std::string_view name) const;

  /// The parameters of this module and all below it. A tied one is listed once.
  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;

  /// The buffers likewise.
  std::vector<Tensor> buffers() const;
  NamedTensors named_buffers() const;

  /// All parameters and buffers, detached but sharing the model's memory. As in PyTorch, a tied
  /// tensor appears under each of its names.
  NamedTensors state_dict() const;

  /// Copies values into the model, converting between floating-point widths. A tied tensor needs
  /// only one of its names. A missing or unexpected name, a wrong shape or kind of dtype, a value
  /// that overflows, or two for one tied tensor throw `ArgumentError` and leave the model
  /// untouched.
  void load_state_dict(const NamedTensors& state) const;

  /// Sets the mode of this module and all below it. Modules start in training mode.
  void train() const;
  void eval() const;
  bool is_training() const;

  /// Removes every parameter's gradient.
  void zero_grad() const;

  /// Converts floating-point parameters, gradients and buffers to float32 or float64. Handles to
  /// them follow. Call it before building an optimizer or `DistributedDataParallel` on the model.
  void to(DType dtype) const;

  /// Moves all parameters, gradients and buffers to `device`, likewise.
  void to(Device device) const;

  /// This module and all below it, parents first.
  std::vector<Module> modules() const;

 private:
  friend struct detail::nn::ModuleAccess;
  struct State;

  State& state() const;
  void add_child(std::string_view name, const Module& child) const;

  std::shared_ptr<State> state_;
};

}  // namespace cohort::nn
