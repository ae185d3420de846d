#pragma once

#include <memory>

#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

#include "comm/call.hpp"
#include "comm/channel.hpp"

namespace cohort::detail {

/// An operation that is its own future's state.
template <class T>
class AsyncOperation final : public ValueState<T>, public Operation {
 public:
  AsyncOperation(const char* operation_name, std::shared_ptr<Channel> channel)
      : Operation(operation_name, {}), channel_(std::move(channel)) {}

  static Future<T> start(const std::shared_ptr<AsyncOperation>& operation) {
    operation->self_ = operation;
    try {
      operation->channel_->start(*operation);
    } catch (...) {
      operation->self_.reset();
      throw;
    }
    return Future<T>(operation);
  }

  void complete() noexcept override {
    const auto self = std::move(self_);
    // A finished future must not keep the group alive, or ranks that wait could not see it go.
    const auto channel = std::move(channel_);
    this->finish(error);
  }

 private:
  void released() noexcept override {
    const auto channel = weak_channel_.lock();
    const bool unwinding = std::uncaught_exceptions() > 0;
    if (unwinding) this->ignore_error();
    if (!channel || this->done()) return;
    if (unwinding) channel->set_impatient(true);
    wait_until([this] { return this->done(); });
    if (unwinding) channel->set_impatient(false);
  }

  std::shared_ptr<Channel> channel_;
  std::weak_ptr<Channel> weak_channel_ = channel_;
  std::shared_ptr<AsyncOperation> self_;  ///< Keeps it alive while queued.
};

/// Who advances an operation while its caller computes.
enum class Service : std::uint8_t { progress_thread, caller };

// A collective is a function `Task body(Channel&, Name, arguments...)` that takes its arrays by
// reference. These give it its blocking and its asynchronous form.

template <class Body, class... Arguments>
void run_now(const Group& group, Name name, Body body, const Arguments&... arguments) {
  group.channel().run(name.text, body(group.channel(), name, arguments...));
}

/// Runs `body` on copies of the arguments, which live in this task's frame.
template <class Body, class... Arguments>
Task with_copies(Channel& channel, Name name, Body body, Arguments... arguments) {
  co_await body(channel, name, arguments...);
}

template <Service Served = Service::progress_thread, class Body, class... Arguments>
Future<void> launch(const Group& group, Name name, Body body, Arguments... arguments) {
  Channel& channel = group.channel();
  const auto operation =
      std::make_shared<AsyncOperation<void>>(name.text, channel.shared_from_this());
  operation->task = with_copies(channel, name, body, std::move(arguments)...);
  operation->background = Served == Service::progress_thread;
  return AsyncOperation<void>::start(operation);
}

}  // namespace cohort::detail
