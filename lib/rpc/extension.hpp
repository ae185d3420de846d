#pragma once

#include <memory>
#include <string>

#include <cohort/rpc/references/reference.hpp>

#include "core/async/fiber.hpp"

// How other parts attach to an agent. They define and call functions of their own with `define`
// and `post` of <cohort/rpc/erasure.hpp>.

namespace cohort::detail::calls {

/// State that lives and ends with an agent. Exactly one of `close` and `abandon` is called.
class Extension {
 public:
  virtual ~Extension() = default;

  /// Whether it has work that shutdown must wait for.
  virtual bool busy() = 0;

  /// Collective, once every call anywhere has finished and the handlers have been destroyed.
  virtual void close() = 0;

  /// Local: some rank's agent has ended without a shutdown.
  virtual void abandon() noexcept = 0;
};

/// Takes the results of calls that leave them on the callee. It runs on the handler's behalf.
class ResultStore {
 public:
  virtual ~ResultStore() = default;

  /// Reads what `CallSpec::keep_as` wrote.
  virtual Reference read_reference(ObjectReader& in) = 0;

  virtual ValueInfo keep(const Reference& reference, KeptValue result) = 0;

  /// Says that there will be no result. The caller may be too busy to say so itself.
  virtual void give_up(Referent& reference, const std::string& cause) = 0;
};

/// One message of a call.
struct Hop {
  int peer;
  bool is_reply;
};

/// Carries the current `Context` along with calls and replies. It sees only the messages that have
/// one, on any thread, and never a `post`. A hook that it returns sees the message's tensors.
/// A call holds its context until the callee has answered, even after a timeout.
class Tracker {
 public:
  virtual ~Tracker() = default;

  /// The context of a call that starts here and now, or null.
  virtual std::shared_ptr<Context> context_of_call() { return current_context(); }

  /// Whether such a call would have kept its tensors' histories, given a context.
  virtual bool records() const { return false; }

  /// For such a call that has no context: the hook, if any, that decodes a reply whose tensors have
  /// lost a history.
  virtual std::shared_ptr<TensorHook> untracked_hook() { return nullptr; }

  /// Whether a gradient would flow through the value to whatever it was computed from.
  virtual bool needs_history(const KeptValue& /*value*/) const { return false; }

  /// Writes whatever the peer needs to find its part of the context.
  virtual std::unique_ptr<TensorHook> attach(Context& context, Hop hop, ObjectWriter& out) = 0;

  /// Reads that. For a call it sets `context`, which is then current in the handler and goes with
  /// its reply. For a reply, `context` is the one that the call was made in.
  virtual std::unique_ptr<TensorHook> adopt(std::shared_ptr<Context>& context, Hop hop,
                                            ObjectReader& in) = 0;
};

}  // namespace cohort::detail::calls
