#include "model_parallel/tracking.hpp"

#include <algorithm>

#include <cohort/rpc/agent.hpp>

#include "autograd/graph.hpp"
#include "core/array/dispatch.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/native_engine.hpp"
#include "model_parallel/read_tracking.hpp"
#include "rpc/engine.hpp"

namespace cohort::detail::model_parallel {
namespace {

/// Null unless the archive holds a message of a call.
rpc::DeviceHook* message_hook_of(const Archive& archive) {
  return dynamic_cast<rpc::DeviceHook*>(archive.tensor_hook());
}

/// Puts the id of its edge, or 0, before each tensor of a message.
class EdgeHook final : public TensorHook {
 public:
  EdgeHook(ContextState& state, int peer, GradModes with_history)
      : state_(state), peer_(peer), with_history_(with_history) {}

  void encode(ObjectWriter& out, const Tensor& tensor) override {
    const bool tracked = with_history_.native && tensor.defined() && tensor.requires_grad();
    out.write_number(tracked ? state_.note_sent(history_of(tensor)) : 0);
    encode_values(out, tensor);
  }

  void decode(ObjectReader& in, Tensor& tensor) override {
    const std::uint64_t edge = in.read_number();
    decode_values(in, tensor);
    if (edge != 0) cut_at(tensor, origin(edge));
  }

  /// Null unless the archive holds a message of a call in a context.
  static EdgeHook* of(const Archive& archive) {
    const rpc::DeviceHook* const outer = message_hook_of(archive);
    return outer != nullptr ? dynamic_cast<EdgeHook*>(outer->inner()) : nullptr;
  }

  std::uint64_t note_foreign(const std::function<History()>& history) {
    return with_history_.foreign ? state_.note_sent(history()) : 0;
  }

  Origin origin(std::uint64_t edge) const { return state_.note_arrival({edge, peer_}); }

 private:
  ContextState& state_;
  int peer_;
  GradModes with_history_;
};

/// Marks the tensors of a reply that have lost a history.
struct UntrackedHook final : TensorHook {
  explicit UntrackedHook(std::shared_ptr<const UntrackedOrigin> from) : origin(std::move(from)) {}

  void encode(ObjectWriter& out, const Tensor& tensor) override { encode_values(out, tensor); }

  void decode(ObjectReader& in, Tensor& tensor) override {
    decode_values(in, tensor);
    mark_untracked(tensor, origin);
  }

  const std::shared_ptr<const UntrackedOrigin> origin;
};

/// Finds out what tensors a value of any type holds, from an encoding that is thrown away.
struct RoleScan final : TensorHook {
  void encode(ObjectWriter& /*out*/, const Tensor& tensor) override {
    if (!tensor.defined() || !is_real(tensor.dtype())) return;
    note(autograd::find_leaf(tensor) != nullptr ? TensorRole::parameter : TensorRole::value);
  }

  void decode(ObjectReader& in, Tensor& tensor) override { decode_values(in, tensor); }

  void note(TensorRole role) noexcept { highest = std::max(highest, role); }

  TensorRole highest = TensorRole::discrete;
};

/// Puts the context's id and the grad modes at the start of each call, and an edge before each
/// tensor.
class ContextTracker final : public rpc::Tracker {
 public:
  explicit ContextTracker(std::shared_ptr<Contexts> contexts) : contexts_(std::move(contexts)) {}

  Contexts& contexts() const noexcept { return *contexts_; }

  // A call from another agent's context gets an unowned context. No pass crosses from one agent to
  // another, so a pass that reaches the call's results then throws.
  std::shared_ptr<Context> context_of_call() override {
    std::shared_ptr<Context> context = effective_context();
    const ActiveContext* const active = ActiveContext::of(context.get());
    if (active != nullptr && &active->state->contexts() == contexts_.get()) return context;
    if (active == nullptr || !records()) return nullptr;
    return std::make_shared<ActiveContext>(contexts_->create_unowned());
  }

  bool records() const override { return GradModes::current().are_on(); }

  std::shared_ptr<TensorHook> untracked_hook() override {
    std::shared_ptr<const UntrackedOrigin> origin = UntrackedOrigin::current();
    return origin ? std::make_shared<UntrackedHook>(std::move(origin)) : nullptr;
  }

  // A value that holds a parameter needs no history: the handler's inputs were only that
  // parameter's first values.
  bool needs_history(const KeptValue& value) const override {
    if (value.encode == nullptr) return false;
    RoleScan scan;
    ObjectWriter out;
    out.set_recipients(1);
    out.set_tensor_hook(&scan);
    try {
      value.encode(out, value.object.get());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the value need never be sent.
    }
    return scan.highest == TensorRole::value;
  }

  std::unique_ptr<TensorHook> attach(Context& context, rpc::MessageInfo hop,
                                     ObjectWriter& out) override {
    const ActiveContext* const active = ActiveContext::of(&context);
    if (hop.is_reply) {
      active->open.reset();
      return std::make_unique<EdgeHook>(*active->state, hop.peer, active->replies_with_history);
    }
    out.write_number(active->state->id());
    const GradModes with_history = GradModes::current();
    out.put(with_history);
    active->state->note_callee(hop.peer);
    return std::make_unique<EdgeHook>(*active->state, hop.peer, with_history);
  }

  std::unique_ptr<TensorHook> adopt(std::shared_ptr<Context>& context, rpc::MessageInfo hop,
                                    ObjectReader& in) override {
    if (!hop.is_reply) {
      const std::uint64_t id = in.read_number();
      const auto with_history = in.take<GradModes>();
      // A handler starts with both modes on, and its modes end with it.
      if (!with_history.are_on()) with_history.make_current();
      const auto active = std::make_shared<ActiveContext>(contexts_->find_or_add(id), with_history);
      active->open.emplace(*active->state);
      context = active;
    }
    return std::make_unique<EdgeHook>(*ActiveContext::of(context.get())->state, hop.peer,
                                      GradModes());
  }

 private:
  std::shared_ptr<Contexts> contexts_;
};

}  // namespace

void start_tracking(rpc::Agent& agent, const std::shared_ptr<Contexts>& contexts) {
  const auto tracker = std::make_shared<ContextTracker>(contexts);
  engine_of(agent)->set_tracker(tracker);
  track_reads(references_of(agent), tracker);
  enable_inheritance();
}

void encode_edge(ObjectWriter& out, TensorRole role, const std::function<History()>& history) {
  if (auto* const scan = dynamic_cast<RoleScan*>(out.tensor_hook())) scan->note(role);
  if (rpc::DeviceHook* const outer = message_hook_of(out)) outer->note_tensor(history != nullptr);
  EdgeHook* const hook = history ? EdgeHook::of(out) : nullptr;
  out.write_number(hook != nullptr ? hook->note_foreign(history) : 0);
}

std::optional<Origin> decode_edge(ObjectReader& in) {
  const std::uint64_t edge = in.read_number();
  if (edge == 0) return {};
  const EdgeHook* const hook = EdgeHook::of(in);
  if (hook == nullptr) in.reject("a tensor has a history, but came in no AutogradContext");
  return hook->origin(edge);
}

std::shared_ptr<const UntrackedOrigin> untracked_origin_of(const ObjectReader& in) {
  const rpc::DeviceHook* const outer = message_hook_of(in);
  const auto* const hook =
      outer != nullptr ? dynamic_cast<UntrackedHook*>(outer->inner()) : nullptr;
  return hook != nullptr ? hook->origin : nullptr;
}

Contexts* tracked_contexts(const rpc::Engine& engine) {
  const auto* const tracker = dynamic_cast<const ContextTracker*>(engine.tracker());
  return tracker != nullptr ? &tracker->contexts() : nullptr;
}

}  // namespace cohort::detail::model_parallel
