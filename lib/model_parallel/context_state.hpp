#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <typeinfo>

#include <cohort/model_parallel/autograd_context.hpp>

#include "autograd/gradient_sum.hpp"
#include "core/async/stateful_context.hpp"
#include "core/memory/arena.hpp"
#include "model_parallel/foreign_autograd.hpp"
#include "model_parallel/local_engine.hpp"
#include "model_parallel/open_contexts.hpp"

namespace cohort::detail::model_parallel {

class Contexts;
class LocalPass;

/// One rank's part of an `AutogradContext`. Thread-safe.
class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  ContextState(std::shared_ptr<Contexts> contexts, std::uint64_t id);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;

  /// Has each callee release its part.
  ~ContextState();

  Contexts& contexts() const noexcept { return *contexts_; }
  std::uint64_t id() const noexcept { return id_; }

  void note_callee(int rank);

  /// Keeps the history of a tensor that is being sent, and returns the id of its edge.
  std::uint64_t note_sent(History history);

  /// Throws `StateError` if there is no such edge.
  History sent(std::uint64_t edge) const;

  /// The origin of a tensor that arrives now.
  Origin note_arrival(CutEdge edge);

  /// The histories that this rank had sent when the tensor arrived. The tensor can depend on
  /// nothing else on this rank.
  std::vector<History> sent_before(const Origin& arrived) const;

  void add_gradient(const Tensor& leaf, autograd::GradientSum gradient);
  void set_gradient(const Tensor& leaf, Gradient gradient);
  Gradient gradient(const Tensor& leaf) const;

  /// Where the foreign autograd keeps its gradients. `T` is the same in every call.
  template <class T>
  T& foreign_gradients() {
    const std::lock_guard lock(mutex_);
    if (!foreign_gradients_) foreign_gradients_ = std::make_shared<T>();
    return *static_cast<T*>(foreign_gradients_.get());
  }

  // The backward passes that are under way.

  void add_pass(std::uint64_t pass, std::shared_ptr<LocalPass> local_pass);
  std::shared_ptr<LocalPass> find_pass(std::uint64_t pass) const;
  void remove_pass(std::uint64_t pass);

 private:
  struct Total {
    Tensor leaf;  ///< Keeps the key from being reused.
    mutable autograd::GradientSum gradient;
  };

  autograd::GradientSum& total_of(const Tensor& leaf);

  const std::shared_ptr<Contexts> contexts_;
  const std::uint64_t id_;

  mutable std::mutex mutex_;
  Arena<512> arena_;
  std::pmr::set<int> callees_{arena_.get()};
  std::pmr::map<std::uint64_t, History> sent_{arena_.get()};
  std::pmr::map<const TensorData*, Total> totals_{arena_.get()};
  std::shared_ptr<void> foreign_gradients_;
  std::map<std::uint64_t, std::shared_ptr<LocalPass>> passes_;
};

/// A context as a thread, a handler or a continuation sees it. Each call holds the `ActiveContext`
/// that it was made in until it is answered, so that the context's release cannot overtake the
/// call.
struct ActiveContext final : StatefulContext {
  explicit ActiveContext(std::shared_ptr<ContextState> context_state, GradModes with_history = {})
      : state(std::move(context_state)), replies_with_history(with_history) {}

  /// Null if the context is of some other kind.
  static const ActiveContext* of(const Context* context) {
    // Several times quicker than a `dynamic_cast`.
    const bool is_ours = context != nullptr && typeid(*context) == typeid(ActiveContext);
    return is_ours ? static_cast<const ActiveContext*>(context) : nullptr;
  }

  /// Throws `StateError` if no `AutogradContext` is current.
  static const ActiveContext& current(const char* operation);

  void check_untracked_result() const override;
  std::shared_ptr<void> note_promise() const override { return note_handlers_promise(*state); }

  /// Wraps `body` so that it runs in the present grad modes.
  std::function<void()> with_present_state(std::function<void()> body) const override;
  bool records_history() const noexcept override;

  const std::shared_ptr<ContextState> state;
  const GradModes replies_with_history;  ///< In a handler, its caller's grad modes.
  /// Identifies the thread or handler that made the `AutogradContext`.
  const void* maker = nullptr;
  mutable std::optional<OpenContext> open;  ///< For an `AutogradContext`, or a call being served.
};

inline ContextState& state_of(const AutogradContext& context) {
  return *ActiveContext::of(context_of(context).get())->state;
}

}  // namespace cohort::detail::model_parallel
