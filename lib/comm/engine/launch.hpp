#pragma once

#include <memory>

#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

#include "comm/engine/arguments.hpp"
#include "comm/engine/channel.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/engine/gpu/stream_sync.hpp"

namespace cohort::detail::comm {

// An operation is a function `Task body(Channel&, Name, arguments...)` that takes its arrays by
// reference. This file gives it its blocking and its asynchronous form.

/// Runs `body` on copies of the arguments, which live in this task's frame.
template <class Body, class... Arguments>
Task with_copies(Channel& channel, Name name, Body body, Arguments... arguments) {
  co_await body(channel, name, arguments...);
}

/// An operation that is its own future's state.
template <class T>
class AsyncOperation final : public ValueState<T>,
                             public Operation,
                             public std::enable_shared_from_this<AsyncOperation<T>> {
 public:
  AsyncOperation(Name title, std::shared_ptr<Channel> channel)
      : Operation(title.text, {}), title_(title), channel_(std::move(channel)) {}

  /// One with a `peer` is a send or a receive.
  static std::shared_ptr<AsyncOperation> make(const Group& group, Name name,
                                              const std::optional<Peer>& peer = {}) {
    auto operation = std::make_shared<AsyncOperation>(name, channel_of(group).shared_from_this());
    operation->peer = peer;
    operation->background = true;
    return operation;
  }

  /// Queues the body, which may be given a pointer to `value` to fill.
  template <class Body, class... Arguments>
  Future<T> start(Body body, Arguments... arguments) {
    const auto channel = channel_;
    const auto self = this->shared_from_this();
    if (any_on_gpu(arguments...)) [[unlikely]] {
      task = task_on_gpu(body, std::move(arguments)...);
    } else {
      task = with_copies(*channel, title_, body, std::move(arguments)...);
    }
    self_ = self;
    try {
      channel->start(*this);
    } catch (...) {
      self_.reset();
      throw;
    }
    return Future<T>(self);
  }

  void complete() noexcept override {
    const auto self = std::move(self_);
    // A finished future must not keep the group alive, or ranks that wait could not see it go.
    const auto channel = std::move(channel_);
    this->finish(error);
  }

  void observed() override {
    if (stream_sync) stream_sync->join();
  }

  void add_waiter(int count) noexcept override {
    if (peer) message.add_waiter(count);
  }

  bool cancel() override {
    const auto channel = weak_channel_.lock();
    const bool unmatched =
        this->done() ? message.has_no_sender : peer && channel && channel->cancel(*this);
    if (unmatched) this->ignore_error();
    return unmatched;
  }

  /// Set if an array is on a GPU. A send or a receive makes its own, before it starts.
  std::shared_ptr<StreamSync> stream_sync;

 private:
  template <class Body, class... Arguments>
  Task task_on_gpu(Body body, Arguments... arguments) {
    this->on_gpu = true;
    if (!stream_sync) stream_sync = make_stream_sync(arguments...);
    stream_sync->keep(owners_of(arguments...));
    Task work = with_copies(*channel_, title_, body, std::move(arguments)...);
    if (peer) return work;
    return on_comm_stream(*channel_, title_, stream_sync, std::move(work));
  }

  void released() noexcept override {
    if (std::uncaught_exceptions() > 0) {
      this->ignore_error();
      if (const auto channel = weak_channel_.lock(); channel && !this->done()) {
        channel->set_abort_on_stall(true);
        wait_until([this] { return this->done(); });
        channel->set_abort_on_stall(false);
      }
    }
    add_waiter(1);
    wait_until([this] { return this->settled(); });
    if (stream_sync) stream_sync->join();
  }

  Name title_;
  std::shared_ptr<Channel> channel_;
  std::weak_ptr<Channel> weak_channel_ = channel_;
  std::shared_ptr<AsyncOperation> self_;  ///< Keeps it alive while queued.
};

/// Who advances an operation while its caller computes.
enum class ProgressBy : std::uint8_t { progress_thread, caller };

template <class Body, class... Arguments>
void run_now(const Group& group, Name name, Body body, const Arguments&... arguments) {
  note_writes(name, arguments...);
  Channel& channel = channel_of(group);
  if (any_on_gpu(arguments...)) [[unlikely]]
    return run_on_gpu(channel, name, body, arguments...);
  channel.run(name.text, body(channel, name, arguments...));
}

template <ProgressBy Served = ProgressBy::progress_thread, class Body, class... Arguments>
Future<void> launch(const Group& group, Name name, Body body, Arguments... arguments) {
  note_writes(name, arguments...);
  const auto operation = AsyncOperation<void>::make(group, name);
  operation->background = Served == ProgressBy::progress_thread;
  return operation->start(body, std::move(arguments)...);
}

}  // namespace cohort::detail::comm
