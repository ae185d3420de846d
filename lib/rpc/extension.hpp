#pragma once

#include <memory>
#include <string>

#include <cohort/rpc/references/reference.hpp>

#include "core/async/fiber.hpp"
#include "core/error/namespaces.hpp"

// How remote references and distributed autograd attach to an agent. They define and call functions
// of their own with `define` and `post` of <cohort/rpc/erasure.hpp>.

namespace cohort::detail::rpc {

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

/// Stores the results of `Agent::remote` calls on the callee. It runs as part of the handler.
class ResultStore {
 public:
  virtual ~ResultStore() = default;

  /// Reads what `CallSpec::keep_as` wrote.
  virtual Reference read_reference(ObjectReader& in) = 0;

  virtual ValueInfo keep(const Reference& reference, KeptValue result) = 0;

  /// Fails the reference, whose value will never exist. The caller reports that too, but only when
  /// it next polls.
  virtual void give_up(Referent& reference, const std::string& cause) = 0;
};

/// The message that a `Tracker` is given: the rank at its other end, and whether it is a reply.
struct MessageInfo {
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

  /// Whether grad mode is on, so that a call made now would keep its tensors' histories in a
  /// context.
  virtual bool records() const { return false; }

  /// For a call with grad mode on and no context: the hook, if any, that decodes a reply whose
  /// tensors have lost a history.
  virtual std::shared_ptr<TensorHook> untracked_hook() { return nullptr; }

  /// Whether a gradient would flow through the value to whatever it was computed from.
  virtual bool needs_history(const KeptValue& /*value*/) const { return false; }

  /// Writes whatever the peer needs to find its part of the context.
  virtual std::unique_ptr<TensorHook> attach(Context& context, MessageInfo info,
                                             ObjectWriter& out) = 0;

  /// Reads what `attach` wrote. For a call it sets `context`, which is then current in the handler
  /// and goes with its reply. For a reply, `context` is the one that the call was made in.
  virtual std::unique_ptr<TensorHook> adopt(std::shared_ptr<Context>& context, MessageInfo info,
                                            ObjectReader& in) = 0;
};

}  // namespace cohort::detail::rpc
