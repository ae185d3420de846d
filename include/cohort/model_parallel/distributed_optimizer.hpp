#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <cohort/model_parallel/autograd_context.hpp>
#include <cohort/optim/clip.hpp>
#include <cohort/optim/optimizer.hpp>
#include <cohort/rpc/agent.hpp>

namespace cohort {
namespace detail {

/// Adds a group with encoded options to `optimizer`, which it makes first if that is null.
using GroupAdder = void (*)(std::unique_ptr<cohort::optim::Optimizer>& optimizer,
                            const std::vector<Tensor>& parameters,
                            std::span<const std::byte> options);

template <class Options>
void add_encoded_group(std::unique_ptr<cohort::optim::Optimizer>& optimizer,
                       const std::vector<Tensor>& parameters, std::span<const std::byte> encoded) {
  using Local = typename Options::Optimizer;
  const auto options = serial::decode<Options>(encoded);
  if (optimizer) {
    static_cast<Local&>(*optimizer).add_group(parameters, options);
  } else {
    optimizer = std::make_unique<Local>(parameters, options);
  }
}

void register_optimizer(const TypeInfo& options, GroupAdder adder);

}  // namespace detail

/// Lets this process own parameters of a `DistributedOptimizer` with an algorithm of your own. Call
/// it before `Agent::start`. `Options` can be encoded, and names its class as `Options::Optimizer`.
template <class Options>
void register_optimizer() {
  detail::register_optimizer(detail::type_info_of<Options>(), detail::add_encoded_group<Options>);
}

/// Updates parameters wherever they are, through one local optimizer on each owner. Nothing here is
/// collective. A member that calls the owners waits for all of them, and then throws the
/// `RemoteError` of the lowest rank that failed, if any.
///
/// A shared handle; the owners' optimizers go with the last copy. Threads may use it at once,
/// except during `add_group` and `load_state_dict`.
class DistributedOptimizer {
 public:
  using Parameters = std::vector<rpc::RRef<Tensor>>;

  /// `Options` is an optimizer's options, such as `optim::AdamOptions`. If any owner refuses them
  /// or a parameter, this throws and leaves nothing on the others.
  template <class Options>
  DistributedOptimizer(rpc::Agent& agent, const Parameters& parameters, const Options& options)
      : state_(make_state(agent, detail::type_info_of<Options>())) {
    add_group(parameters, options);
  }

  // No moves, so that a handle is never empty.
  DistributedOptimizer(const DistributedOptimizer&) = default;
  DistributedOptimizer& operator=(const DistributedOptimizer&) = default;
  ~DistributedOptimizer() = default;

  /// Adds parameters with options of their own, and returns the new group's index. If it throws,
  /// nothing has changed.
  template <class Options>
  std::size_t add_group(const Parameters& parameters, const Options& options) {
    return add_encoded(parameters, detail::type_info_of<Options>(), serial::encode(options),
                       options.lr);
  }

  /// Updates each parameter that has a gradient in `context`, on all owners at once. Each owner
  /// holds those parameters' writer locks meanwhile. A failure on one does not stop the others.
  void step(const AutogradContext& context);

  /// As `optim::clip_grad_norm`, on the gradients that this optimizer's parameters have in
  /// `context`, with one norm over all owners.
  optim::Norm clip_grad_norm(const AutogradContext& context, double max_norm,
                             const optim::ClipOptions& options = {});

  /// The parameters of all groups, in the order in which they were added.
  const Parameters& parameters() const noexcept;

  /// As in `optim::Optimizer`, so an `optim::LrScheduler` can drive it. These are local: the rates
  /// travel with each step.
  std::size_t group_count() const noexcept;
  double lr(std::size_t group = 0) const;
  double base_lr(std::size_t group = 0) const;
  void set_lr(double lr);
  void set_lr(std::size_t group, double lr);
  double lr_factor() const;
  void set_lr_factor(double factor);

  /// A copy of all owners' state in host memory. It is what a local optimizer over `parameters()`
  /// would give, so it loads into one, and under any other placement of the parameters.
  NamedTensors state_dict() const;

  /// If the state does not fit on some owner, this throws and changes nothing on any.
  void load_state_dict(const NamedTensors& state);

 private:
  struct State;

  static std::shared_ptr<State> make_state(rpc::Agent& agent, const detail::TypeInfo& kind);
  std::size_t add_encoded(const Parameters& parameters, const detail::TypeInfo& kind,
                          const std::vector<std::byte>& options, double lr);

  std::shared_ptr<State> state_;
};

}  // namespace cohort
