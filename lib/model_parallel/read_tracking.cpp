#include "model_parallel/read_tracking.hpp"

#include <mutex>
#include <utility>

#include "autograd/graph.hpp"
#include "core/array/dispatch.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/native_engine.hpp"
#include "model_parallel/part_gradient.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail::model_parallel {
namespace {

/// As of this rank's latest read. It stays true if the tensor is frozen afterwards.
bool may_need_gradient(const Reference& source) {
  const rpc::Value& value = source.user_reference("to_here")->value();
  return (value.requires_grad() || value.has_lost_history()) && is_real(value.info().dtype);
}

bool needs_gradient(const Reference& source) {
  if (!source.is_owner() || source.user_reference("to_here")->value().has_lost_history()) {
    return may_need_gradient(source);
  }
  return static_cast<const Tensor*>(source.local_object("to_here"))->requires_grad();
}

/// The owner hears of the read only if a backward pass gets here.
Tensor track_read(Tensor values, const Origin& origin, const rpc::Part& part) {
  const Reference& source = *origin.edge.source;
  if (!needs_gradient(source)) return values;
  if (part.kind == rpc::Part::Kind::whole) {
    cut_at(values, origin);
    return values;
  }
  // The cut is at a placeholder for what travels, which takes one element of memory.
  const Shape& shape = source.info("to_here").shape;
  const bool as_rows = has_whole_rows(shape, part);
  const Tensor sent =
      kernels::expanded(Tensor::empty({}, values.dtype()), as_rows ? shape : values.shape());
  Origin cut = origin;
  if (!as_rows) cut.edge.part = part;
  cut_at(sent, std::move(cut));
  return record_part(std::move(values), sent, as_rows ? part : rpc::Part());
}

/// The origin of a read that starts here and now, if that is to be tracked.
std::optional<Origin> origin_of_read(rpc::Tracker& tracker, const Reference& source) {
  if (!is_grad_enabled()) return {};
  const std::shared_ptr<Context> context = tracker.context_of_call();
  if (!context) return {};
  ContextState& state = *ActiveContext::of(context.get())->state;
  return state.note_arrival({state.contexts().new_id(), source.owner(), source});
}

/// For a blocking read in no context, which drops the history of its values.
rpc::References::ReadFinisher finisher_without_context(const Reference& source) {
  std::shared_ptr<const UntrackedOrigin> origin = UntrackedOrigin::current();
  Fiber* const fiber = current_fiber();
  if (!origin && fiber == nullptr) return {};
  return [origin = std::move(origin), fiber, source](Tensor values) {
    if (!needs_gradient(source)) return values;
    if (origin) mark_untracked(values, origin);
    if (fiber != nullptr && fiber == current_fiber()) fiber->has_untracked_result = true;
    return values;
  };
}

/// An asynchronous read that began outside any context. It is tracked in the first context in which
/// its future is waited for.
class EarlyRead final : public ValueState<Tensor> {
 public:
  EarlyRead(std::shared_ptr<rpc::Tracker> tracker, Reference source, rpc::Part part)
      : tracker_(std::move(tracker)), source_(std::move(source)), part_(std::move(part)) {}

  void observed() override {
    const std::lock_guard lock(tracking_mutex_);
    if (!value || is_tracked_ || !may_need_gradient(source_)) return;
    // A continuation or a copy of the future may be reading the value on another thread.
    if (exclusive()) {
      if (const std::optional<Origin> origin = origin_of_read(*tracker_, source_)) {
        value = track_read(value->detach(), *origin, part_);
        is_tracked_ = true;
      }
    }
    if (!is_tracked_ && untracked_origin_)
      mark_untracked(*value, std::exchange(untracked_origin_, {}));
    set_untracked(!is_tracked_);
  }

 private:
  const std::shared_ptr<rpc::Tracker> tracker_;
  const Reference source_;
  const rpc::Part part_;
  std::shared_ptr<const UntrackedOrigin> untracked_origin_ = UntrackedOrigin::current();
  std::mutex tracking_mutex_;
  bool is_tracked_ = false;
};

}  // namespace

void track_reads(rpc::References& references, const std::shared_ptr<rpc::Tracker>& tracker) {
  references.set_read_hook(
      [tracker](const Reference& source, const rpc::Part& part) -> rpc::References::ReadFinisher {
        std::optional<Origin> origin = origin_of_read(*tracker, source);
        if (!origin) return tracker->records() ? finisher_without_context(source) : nullptr;
        return [origin = std::move(*origin), part](Tensor values) {
          return track_read(std::move(values), origin, part);
        };
      });
  references.set_read_state_hook([tracker](const Reference& source, const rpc::Part& part) {
    const bool is_early = tracker->records() && !tracker->context_of_call();
    return is_early ? std::make_shared<EarlyRead>(tracker, source, part) : nullptr;
  });
}

}  // namespace cohort::detail::model_parallel
