#include "libtorch/data_parallel/backward.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <map>
#include <optional>

#include "autograd/engine.hpp"
#include "core/error/report.hpp"
#include "data_parallel/checks/skip_check.hpp"
#include "data_parallel/replica/replica.hpp"
#include "libtorch/data_parallel/model_adapter.hpp"
#include "libtorch/data_parallel/module_access.hpp"
#include "libtorch/versions.hpp"

namespace cohort::detail::libtorch {
namespace {

using torch::autograd::variable_list;

/// A `std::shared_ptr` or a `c10::intrusive_ptr`, depending on the release.
using NodePointer = decltype(torch::autograd::Edge::function);

std::exception_ptr engine_failure() {
  return std::make_exception_ptr(Error("LibTorch's backward pass threw an exception"));
}

}  // namespace

/// The Cohort pass that stands for one of LibTorch's. Every model that it reaches shares it.
class BackwardHooks::EnginePass {
 public:
  /// The `EnginePass` for the LibTorch pass that is running on this thread, made if need be.
  static std::shared_ptr<EnginePass> current() {
    static auto* const mutex = new std::mutex;
    static auto* const running = new std::map<int, std::weak_ptr<EnginePass>>;
    const std::lock_guard lock(*mutex);
    std::erase_if(*running, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<EnginePass>& known = (*running)[torch::autograd::get_current_graph_task_id()];
    if (auto pass = known.lock()) return pass;
    auto pass = std::make_shared<EnginePass>();
    // The engine skips its callbacks if the pass throws, so their destruction is the only sign of a
    // failure.
    const std::shared_ptr<EnginePass> end_guard(pass.get(), [pass](EnginePass*) { pass->fail(); });
    torch::autograd::Engine::get_default_engine().queue_callback(
        [end_guard] { end_guard->end({}); });
    known = pass;
    return pass;
  }

  template <class Body>
  void run(const Body& body) {
    const std::lock_guard lock(mutex_);
    if (!pass_) return;
    autograd::Pass* const outer = std::exchange(autograd::thread_state().pass, &*pass_);
    const auto restore = c10::make_scope_exit([outer] { autograd::thread_state().pass = outer; });
    body();
  }

  /// Ends the pass as failed, unless it has ended.
  void fail() noexcept {
    try {
      end(engine_failure);
    } catch (...) {
      return;  // The caller is getting the engine's own error.
    }
  }

 private:
  void end(std::exception_ptr (*failure)()) {
    const std::lock_guard lock(mutex_);
    if (!pass_) return;
    const auto forget = c10::make_scope_exit([this] { pass_.reset(); });
    pass_->finish(failure != nullptr ? failure() : nullptr);
  }

  std::mutex mutex_;
  std::optional<autograd::Pass> pass_{BackwardOptions{}};
};

template <class Body>
void BackwardHooks::in_pass(const Body& body) {
  const std::shared_ptr<EnginePass> pass = EnginePass::current();
  pass->run([&] {
    const std::lock_guard lock(mutex_);
    if (last_pass_.expired()) last_pass_ = pass;
    if (const std::shared_ptr<data_parallel::Replica> replica = replica_.lock()) body(*replica);
  });
}

/// Runs before a parameter's accumulator, and takes the gradient away from it.
class BackwardHooks::Hook final : public torch::autograd::FunctionPreHook {
 public:
  Hook(std::weak_ptr<BackwardHooks> owner, const TorchParameter& adapter)
      : owner(std::move(owner)), adapter_(adapter) {}

  variable_list operator()(const variable_list& gradients) override {
    const std::shared_ptr<BackwardHooks> hooks = owner.lock();
    if (!hooks) return gradients;
    hooks->in_pass(
        [&](data_parallel::Replica& replica) { deliver(replica, adapter_, gradients.front()); });
    return {at::Tensor()};  // Leaves the accumulator nothing to add.
  }

  static const Hook* on(const at::Tensor& parameter) {
    const NodePointer accumulator = torch::autograd::impl::try_get_grad_accumulator(parameter);
    if (!accumulator) return nullptr;
    for (const auto& hook : accumulator->pre_hooks()) {
      if (const auto* const ours = dynamic_cast<const Hook*>(hook.get())) return ours;
    }
    return nullptr;
  }

  const std::weak_ptr<BackwardHooks> owner;

 private:
  const TorchParameter& adapter_;
};

/// Stands for the model's output in the graph, and begins the replica's pass when it is reached.
class BackwardHooks::OutputNode final : public torch::autograd::Node {
 public:
  OutputNode(std::weak_ptr<BackwardHooks> owner,
             std::shared_ptr<data_parallel::ForwardLog::Forward> forward, const at::Tensor& output)
      : Node(torch::autograd::collect_next_edges(output)),
        owner_(std::move(owner)),
        forward_(std::move(forward)) {}

  std::string name() const override { return "DistributedDataParallelBackward"; }

 private:
  variable_list apply(variable_list&& gradients) override {
    const std::shared_ptr<BackwardHooks> hooks = owner_.lock();
    if (hooks && hooks->pass_accumulates())
      hooks->in_pass([this](data_parallel::Replica& replica) {
        replica.find<data_parallel::SkipCheck>()->enter_pass_from(*forward_);
      });
    return std::move(gradients);
  }

  std::weak_ptr<BackwardHooks> owner_;
  std::shared_ptr<data_parallel::ForwardLog::Forward> forward_;
};

struct BackwardHooks::Attachment {
  NodePointer accumulator;  ///< The parameter holds it only weakly.
  const torch::autograd::FunctionPreHook* hook;
  const TorchParameter* adapter;
};

BackwardHooks::BackwardHooks(const std::shared_ptr<data_parallel::Replica>& replica)
    : replica_(replica) {}

BackwardHooks::~BackwardHooks() {
  for (const auto& [adapter, hook] : watched_) hook.first.remove_hook(hook.second);
  for (const auto& entry : attachments_) {
    std::erase_if(entry.second->accumulator->pre_hooks(),
                  [&](const auto& hook) { return hook.get() == entry.second->hook; });
  }
}

void BackwardHooks::watch(const TorchParameter& adapter) {
  if (!adapter.parameter().requires_grad()) return;
  if (!adapter.parameter().is_leaf()) {
    fail(
        "DistributedDataParallel: parameter '{}' is the result of {}, not a leaf; detach() it "
        "before registering it",
        adapter.name(), adapter.parameter().grad_fn()->name());
  }
  // A parameter gets a new accumulator from `set_`, and so from `torch::load`.
  const NodePointer accumulator = torch::autograd::impl::grad_accumulator(adapter.parameter());
  if (attachments_.contains(accumulator.get())) return;
  if (Hook::on(adapter.parameter()) != nullptr) {
    fail<StateError>(
        "DistributedDataParallel: parameter '{}' is under another one already; destroy that first",
        adapter.name());
  }
  // An earlier accumulator keeps its hook for as long as a graph leads to it.
  if (watched_.contains(&adapter)) {
    std::erase_if(attachments_, [&](const auto& entry) {
      return entry.second->adapter == &adapter && entry.second->accumulator.use_count() == 1;
    });
  } else {
    // A tensor's own hooks outlast its accumulator, and run before those of the new one.
    const auto reattach = [weak = weak_from_this(), &adapter](const at::Tensor& /*gradient*/) {
      const std::shared_ptr<BackwardHooks> hooks = weak.lock();
      if (!hooks) return;
      const std::lock_guard lock(hooks->mutex_);
      hooks->watch(adapter);
    };
    watched_[&adapter] = {adapter.parameter(), adapter.parameter().register_hook(reattach)};
  }
  auto hook = std::make_unique<Hook>(weak_from_this(), adapter);
  attachments_[accumulator.get()] =
      std::make_unique<Attachment>(Attachment{accumulator, hook.get(), &adapter});
  accumulator->add_pre_hook(std::move(hook));
}

std::shared_ptr<data_parallel::ForwardLog::Forward> BackwardHooks::begin_forward(
    data_parallel::ForwardLog::Source source) {
  const std::shared_ptr<data_parallel::Replica> replica = replica_.lock();
  if (!replica || !c10::GradMode::is_enabled()) return nullptr;
  TorchModel& model = TorchModel::of(*replica);
  model.await_failed_pass();
  return replica->find<data_parallel::SkipCheck>()->begin_forward(
      source, ModuleAccess::is_training(model.module()));
}

at::Tensor BackwardHooks::track(const std::shared_ptr<data_parallel::ForwardLog::Forward>& forward,
                                const at::Tensor& input, const at::Tensor& output) {
  if (!forward || !output.defined() || !(output.is_floating_point() || output.is_complex()))
    return output;
  if (!output.is_cpu()) await_failed_pass();
  const at::Tensor& batch = output.dim() > 0 ? output : input;
  if (batch.defined() && batch.dim() > 0) forward->batch_size = batch.size(0);
  forward->is_constant = !output.requires_grad();
  // An alias that autograd does not treat as a view, so that the program may write to it in place.
  // It shares the output's version counter all the same.
  at::Tensor result = output.tensor_data();
  torch::autograd::create_gradient_edge(
      result, versions::make_node<NodePointer, OutputNode>(weak_from_this(), forward, output));
  return result;
}

void BackwardHooks::await_failed_pass() {
  if (torch::autograd::get_current_graph_task_id() != -1) return;
  std::shared_ptr<EnginePass> last;
  {
    const std::lock_guard lock(mutex_);
    last = std::exchange(last_pass_, {}).lock();
  }
  if (last) last->fail();
}

/// False in `torch::autograd::grad`, and in a backward pass for inputs that are not the model's.
bool BackwardHooks::pass_accumulates() const {
  const auto* const plan = torch::autograd::get_current_graph_task_exec_info();
  if (plan == nullptr || plan->empty()) return true;
  const auto will_run = [plan](const NodePointer& accumulator) {
    const auto found = plan->find(accumulator.get());
    return found != plan->end() && found->second.needed_;
  };
  const auto is_reached = [&](const auto& entry) { return will_run(entry.second->accumulator); };
  if (std::ranges::any_of(attachments_, is_reached)) return true;

  // Parameters that were loaded or unfrozen since the last pass have no hooks yet.
  const std::shared_ptr<data_parallel::Replica> replica = replica_.lock();
  if (!replica) return false;
  const ModuleAccess::Contents contents = ModuleAccess::contents(TorchModel::of(*replica).module());
  return std::ranges::any_of(contents.parameters, [&](const at::Tensor& parameter) {
    return will_run(torch::autograd::impl::try_get_grad_accumulator(parameter));
  });
}

void BackwardHooks::deliver(data_parallel::Replica& replica, const TorchParameter& adapter,
                            const at::Tensor& gradient) {
  replica.enter_pass();
  // The parameter may have been frozen since the forward pass.
  if (!gradient.defined() || !adapter.is_trainable() || !adapter.index()) return;
  if (c10::GradMode::is_enabled() && gradient.requires_grad()) {
    fail<StateError>(
        "backward: with create_graph, the gradient of '{}' would lose its history in the "
        "reduction; use torch::autograd::grad for derivatives that the loss depends on",
        adapter.name());
  }
  if (torch::autograd::impl::post_acc_grad_hooks(adapter.parameter())) {
    fail<StateError>(
        "backward: '{}' has a hook for after accumulation, which would come before the reduction; "
        "do its work after backward",
        adapter.name());
  }
  const Gradient converted = adapter.convert(gradient);
  sync_streams(gradient);
  replica.accept_gradient(adapter, converted);
  sync_streams(gradient);  // LibTorch reuses the gradient's memory in its own stream's order.
}

std::shared_ptr<data_parallel::Replica> BackwardHooks::replica_of(const at::Tensor& parameter) {
  const Hook* const hook = Hook::on(parameter);
  const std::shared_ptr<BackwardHooks> hooks = hook != nullptr ? hook->owner.lock() : nullptr;
  return hooks ? hooks->replica_.lock() : nullptr;
}

}  // namespace cohort::detail::libtorch
