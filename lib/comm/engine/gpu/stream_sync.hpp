#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "comm/engine/arguments.hpp"
#include "comm/engine/collective_check.hpp"
#include "gpu/gpu.hpp"

namespace cohort::detail::comm {

using Owners = std::vector<std::shared_ptr<const void>>;

/// Ties an operation's work on the communication streams to the streams of its arrays.
///
///     caller's stream   ── ready ─────────────────────────── join ──▶
///                            │                                ▲
///     comm                 enter ── pack, NCCL, unpack ── leave
class StreamSync {
 public:
  /// Marks the point on `stream` that the work must follow. Keeps any error for `enter`.
  void add(Stream stream) noexcept;

  /// Keeps the arrays from being freed, and so reused on the caller's stream, until `join`.
  void keep(Owners arrays) noexcept { arrays_ = std::move(arrays); }

  const std::exception_ptr& error() const noexcept { return error_; }

  void enter(Stream comm_stream) const;
  std::shared_ptr<const gpu::Event> leave(Stream comm_stream);

  /// Has the caller's streams wait for the work, once. The host does not wait.
  void join() noexcept;

 private:
  struct Source {
    Stream stream;
    gpu::Event ready;
  };

  std::vector<Source> sources_;
  std::exception_ptr error_;
  std::mutex mutex_;  ///< Copies of a future may be waited for on several threads.
  std::shared_ptr<const gpu::Event> done_;
  Owners arrays_;
};

/// Null if no argument is on a GPU.
template <class... Arguments>
std::shared_ptr<StreamSync> make_stream_sync(const Arguments&... arguments) {
  std::shared_ptr<StreamSync> stream_sync;
  [[maybe_unused]] const auto add_stream = [&stream_sync](const auto& view) {
    if (view.device() == Device::cpu) return;
    if (!stream_sync) stream_sync = std::make_shared<StreamSync>();
    stream_sync->add(view.stream());
  };
  (for_each_view(arguments, add_stream), ...);
  return stream_sync;
}

template <class... Arguments>
Owners owners_of(const Arguments&... arguments) {
  Owners owners;
  [[maybe_unused]] const auto add = [&]<class T>(const T& argument) {
    if constexpr (std::is_base_of_v<ArgumentList, T>) {
      owners.push_back(std::make_shared<ArgumentList>(argument));
    } else if constexpr (is_array_argument<T>) {
      owners.push_back(argument.owner);
    }
  };
  (add(arguments), ...);
  return owners;
}

/// Takes a launch ticket now, and gives a task that runs the collective `body` on the communication
/// streams once the ticket is first.
Task on_comm_stream(Channel& channel, Name name, std::shared_ptr<StreamSync> stream_sync,
                    Task body);

/// Runs a task that has a `StreamSync`, and joins the streams whatever the outcome.
void run_and_join(Channel& channel, Name name, StreamSync& stream_sync, Task task,
                  const std::optional<Peer>& peer = {});

/// The blocking form of a collective that has an array on a GPU.
template <class Body, class... Arguments>
[[gnu::noinline]] void run_on_gpu(Channel& channel, Name name, Body body,
                                  const Arguments&... arguments) {
  const std::shared_ptr<StreamSync> stream_sync = make_stream_sync(arguments...);
  run_and_join(channel, name, *stream_sync,
               on_comm_stream(channel, name, stream_sync, body(channel, name, arguments...)));
}

/// The time between `enter` and `leave`, which also ends when a task fails or is cancelled.
class StreamScope {
 public:
  /// On the main stream, what has been launched by the end is watched.
  StreamScope(Channel& channel, Name name, StreamSync& stream_sync, Stream stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  Channel& channel_;
  Name name_;
  StreamSync& stream_sync_;
  Stream stream_;
};

}  // namespace cohort::detail::comm
