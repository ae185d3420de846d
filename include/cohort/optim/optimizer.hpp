#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/optim/gradient_view.hpp>
#include <cohort/optim/option_values.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort::detail::data_parallel {
class Shard;
}  // namespace cohort::detail::data_parallel

namespace cohort::detail::optim {
struct OptimizerAccess;
class UpdateBatch;
}  // namespace cohort::detail::optim

namespace cohort::optim {

/// Updates float32 and float64 parameters from their gradients. It holds handles to the
/// parameters, and follows them if their storage moves. Use it from one thread at a time.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient. A sparse gradient updates only its rows.
  /// Collective on a model under `DistributedDataParallel`, which first compares the ranks' steps.
  void step();

  /// The same with one gradient for each of `parameters()` in place of the stored ones. If one
  /// does not fit its parameter, this throws `ArgumentError` and changes nothing.
  void step(const std::vector<Gradient>& gradients);

  /// Removes every parameter's gradient.
  void zero_grad();

  /// The parameters of all groups, in the order in which they were added.
  const std::vector<Tensor>& parameters() const noexcept { return parameters_; }

  std::size_t group_count() const noexcept { return base_lrs_.size(); }

  /// The group of one of `parameters()`.
  std::size_t group_of(std::size_t parameter) const { return states_.at(parameter).group; }

  /// The learning rate of a group's next step: its own rate times `lr_factor()`.
  double lr(std::size_t group = 0) const { return base_lr(group) * lr_factor_; }

  /// A group's own rate.
  double base_lr(std::size_t group = 0) const;

  /// Sets the own rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(std::size_t group, double lr);

  /// Scales the rates of all groups. It starts at 1, and an `LrScheduler` drives it.
  double lr_factor() const noexcept { return lr_factor_; }
  void set_lr_factor(double factor);

  /// The learning rates, and the step count and arrays of each parameter that has been updated,
  /// with names like "state.0.exp_avg". The arrays are not copies: later steps change them.
  NamedTensors state_dict() const;

  /// Copies in the state of an optimizer with the same groups, converting float widths. Other
  /// options are not part of the state. Throws `ArgumentError`, changing nothing, on a mismatch or
  /// an overflow. Parameters go by their numbers here, and by their names in a `Checkpointer`.
  void load_state_dict(const NamedTensors& state) { stage_state_dict(state)(); }

 protected:
  /// The arrays that an algorithm keeps for a parameter, each with its shape and dtype.
  struct StateLayout {
    /// Must stay valid as long as the optimizer.
    std::span<const std::string_view> names{};
    double initial_value = 0;
  };

  /// What an algorithm needs to update one parameter.
  struct Update {
    View parameter;
    GradientView gradient;
    /// In the order of `StateLayout::names`.
    std::span<const View> state;
    /// How many times this parameter has been updated, this time included.
    std::int64_t step;
    /// Lets the built-in algorithms share kernel launches between parameters.
    detail::optim::UpdateBatch* batch = nullptr;
  };

  /// `name` starts the error messages, and must stay valid as long as the optimizer.
  explicit Optimizer(std::string_view name) noexcept : name_(name) {}
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;

  void add_parameters(const std::vector<Tensor>& parameters, double lr);

 private:
  friend struct detail::optim::OptimizerAccess;
  friend class detail::data_parallel::Shard;

  using PartGradient = std::function<ConstView(std::int64_t first, std::int64_t count)>;

  struct State {
    std::size_t group = 0;
    std::int64_t step = 0;
    /// Allocated at the first update, so frozen parameters cost no memory.
    std::vector<Tensor> arrays{};
  };

  virtual StateLayout group_state(std::size_t group) const = 0;
  virtual void update_in_group(std::size_t group, const Update& update) = 0;
  virtual std::vector<double> group_option_values(std::size_t group) const = 0;

  void step_in_parts(std::size_t index, std::int64_t part_size,
                     const PartGradient& gradient_of_part,
                     const std::function<void(const ConstView&)>& updated);
  [[nodiscard]] std::function<void()> stage_state_dict(const NamedTensors& state);

  /// A hash of the algorithm and a group's options, its learning rate aside.
  std::uint64_t hash_options(std::size_t group) const;
  void consult_guards(const std::vector<Gradient>& gradients) const;
  void allocate_arrays(State& state, const Tensor& parameter) const;
  void require_group(std::size_t group) const;

  std::string_view name_;
  std::vector<Tensor> parameters_;
  std::vector<State> states_;
  std::vector<double> base_lrs_;
  double lr_factor_ = 1;
  /// Kept so that an update allocates nothing.
  std::vector<View> state_views_;
};

/// An optimizer whose parameter groups each have an `Options`: a struct with a member `lr` and a
/// function `validate()` that throws on bad values. Derive from this to add an algorithm.
template <class OptionsType>
class BasicOptimizer : public Optimizer {
 public:
  using Options = OptionsType;

  /// Adds parameters with options of their own, and returns the new group's index. Throws
  /// `ArgumentError` on a bad option, or a parameter that the optimizer has already.
  std::size_t add_group(const std::vector<Tensor>& parameters, const Options& options) {
    options.validate();
    options_.reserve(options_.size() + 1);
    add_parameters(parameters, options.lr);
    options_.push_back(options);
    return options_.size() - 1;
  }

  /// A group's options. Their `lr` leaves out `lr_factor()`.
  Options options(std::size_t group = 0) const {
    const double lr = base_lr(group);
    Options options = options_[group];
    options.lr = lr;
    return options;
  }

  /// Replaces a group's options from the next step on, keeping its state.
  void set_options(std::size_t group, const Options& options) {
    options.validate();
    set_lr(group, options.lr);
    options_[group] = options;
  }

 protected:
  BasicOptimizer(std::string_view name, const std::vector<Tensor>& parameters,
                 const Options& options)
      : Optimizer(name) {
    add_group(parameters, options);
  }

 private:
  virtual StateLayout state_layout(const Options& /*options*/) const { return {}; }

  /// Updates one parameter and its state. `options.lr` includes `lr_factor()`.
  virtual void update(const Options& options, const Update& update) = 0;

  StateLayout group_state(std::size_t group) const final { return state_layout(options_[group]); }

  void update_in_group(std::size_t group, const Update& arguments) final {
    Options current = options_[group];
    current.lr = lr(group);
    update(current, arguments);
  }

  std::vector<double> group_option_values(std::size_t group) const final {
    Options others = options_[group];
    others.lr = 0;
    return detail::option_values(others);
  }

  std::vector<Options> options_;
};

}  // namespace cohort::optim
