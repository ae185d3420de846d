#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "comm/engine/arguments.hpp"
#include "comm/engine/collective_check.hpp"
#include "gpu/gpu.hpp"

namespace cohort::detail {

using Owners = std::vector<std::shared_ptr<const void>>;

/// Ties an operation's work on the lane to the streams of its arrays.
///
///     caller's stream   ── ready ─────────────────────────── join ──▶
///                            │                                ▲
///     lane                 enter ── pack, NCCL, unpack ── leave
class Handover {
 public:
  /// Marks the point on `stream` that the work must follow. Keeps any error for `enter`.
  void add(Stream stream) noexcept;

  /// Keeps the arrays from being freed, and so reused on the caller's stream, until `join`.
  void keep(Owners arrays) noexcept { arrays_ = std::move(arrays); }

  const std::exception_ptr& error() const noexcept { return error_; }

  void enter(Stream lane_stream) const;
  std::shared_ptr<const gpu::Event> leave(Stream lane_stream);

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
std::shared_ptr<Handover> hand_over(const Arguments&... arguments) {
  std::shared_ptr<Handover> handover;
  [[maybe_unused]] const auto add_stream = [&handover](const auto& view) {
    if (view.device() == Device::cpu) return;
    if (!handover) handover = std::make_shared<Handover>();
    handover->add(view.stream());
  };
  (for_each_view(arguments, add_stream), ...);
  return handover;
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

/// Takes a turn now, and gives a task that runs the collective `body` on the lane when that comes.
Task on_lane(Channel& channel, Name name, std::shared_ptr<Handover> handover, Task body);

/// Runs a task that has a handover, and joins it whatever the outcome.
void run_and_join(Channel& channel, Name name, Handover& handover, Task task,
                  const std::optional<Peer>& peer = {});

/// The blocking form of a collective that has an array on a GPU.
template <class Body, class... Arguments>
[[gnu::noinline]] void run_on_gpu(Channel& channel, Name name, Body body,
                                  const Arguments&... arguments) {
  const std::shared_ptr<Handover> handover = hand_over(arguments...);
  run_and_join(channel, name, *handover,
               on_lane(channel, name, handover, body(channel, name, arguments...)));
}

/// The time between `enter` and `leave`, which also ends when a task fails or is cancelled.
class StreamScope {
 public:
  /// On the main stream, what has been launched by the end is watched.
  StreamScope(Channel& channel, Name name, Handover& handover, Stream stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  Channel& channel_;
  Name name_;
  Handover& handover_;
  Stream stream_;
};

}  // namespace cohort::detail
