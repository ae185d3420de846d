#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "simulator/memory.hpp"

namespace cohort::simulator {

struct Queue {
  struct Work {
    Clock after;
    std::vector<std::shared_ptr<Allocation>> memory;
    std::function<bool()> poll;
  };

  enum class Kind : std::uint8_t { legacy, blocking, non_blocking };

  std::size_t id;
  int device;
  Kind kind;
  bool destroyed = false;
  Clock clock{};  ///< What its next operation comes after.
  std::deque<Work> pending{};
};

/// A place in a stream.
struct Point {
  std::size_t queue = 0;
  Clock clock{};
};

/// The state of all simulated GPUs. Work runs as late as the rules allow: only when the host asks
/// for something that depends on it. Hold `mutex` for every call.
class Machine {
 public:
  static Machine& instance();

  Queue& create_queue(Queue::Kind kind);

  /// The queue of a `cudaStream_t`.
  Queue& queue_of(void* stream);

  /// What an operation put on `queue` now would come after.
  Point end_of(Queue& queue);

  /// The end of all work on the current device.
  Point end_of_device();

  void enqueue(Queue& queue, Operation operation);

  void* allocate(Queue& queue, std::size_t bytes);
  void free(Queue& queue, void* pointer);

  bool has_passed(const Point& point) const { return done_.covers(point.clock); }

  /// Runs what `point` depends on, as far as it can. If that is all, the host knows so from now on.
  bool approach(const Point& point);

  /// Counts as a synchronisation.
  void wait_for(const Point& point);

  /// Runs all that can run, without the host learning of it.
  void advance();

  /// The error that has been injected for this call, or 0.
  int take_error(std::string_view function);

  struct Injection {
    int error;
    int times;
  };

  std::recursive_mutex mutex;
  Memory memory;
  std::map<std::string, Injection, std::less<>> injections;
  std::int64_t synchronizations = 0;
  std::int64_t launches = 0;
  std::set<const void*> loaded_kernels;
  std::int64_t lazy_loads = 0;

 private:
  bool run_until(const Clock& clock);
  bool run_until(Queue& queue, std::int64_t count);

  std::deque<Queue> queues_;
  std::map<int, Queue*> legacy_;
  Clock done_;
  Clock seen_by_host_;
};

/// What the environment says: see simulator.hpp.
int gpu_count();
int first_gpu();

void set_current_device(int device);
bool has_set_device();

}  // namespace cohort::simulator
