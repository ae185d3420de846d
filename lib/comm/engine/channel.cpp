#include "comm/engine/channel.hpp"

#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/progress_thread.hpp"
#include "core/async/wait_time.hpp"
#include "core/error/report.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::comm {
namespace {

using namespace std::chrono_literals;

class BlockingOperation final : public Operation {
 public:
  using Operation::Operation;
  void complete() noexcept override { done.store(true, std::memory_order_release); }

  std::atomic<bool> done = false;
};

bool poll_task(Operation& operation) {
  if (!operation.span) [[likely]]
    return operation.task.poll();
  const trace::Running running(operation.span);
  return operation.task.poll();
}

void rethrow_mpi_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const MpiError&) {
    throw;
  } catch (...) {
    return;
  }
}

/// The endpoints of channels that were closed on a thread that may not call MPI.
struct UnclosedEndpoints {
  std::mutex mutex;
  std::vector<std::unique_ptr<MatchingEngine>> engines;
};

UnclosedEndpoints& unclosed_endpoints() { return never_destroyed<UnclosedEndpoints>(); }

}  // namespace

void close_pending_endpoints() noexcept {
  if (!may_call_mpi()) return;
  std::unique_lock lock(unclosed_endpoints().mutex);
  const auto engines = std::exchange(unclosed_endpoints().engines, {});
  lock.unlock();
  for (const auto& engine : engines) {
    const auto mpi_lock = lock_mpi();
    engine->endpoint().close();
  }
}

Channel::Channel(Communicator user_comm, Communicator private_comm,
                 std::shared_ptr<Settings> settings)
    : mutex_(mpi_is_thread_safe() ? own_mutex_ : serial_mpi_mutex()),
      user_comm_(std::move(user_comm)),
      private_comm_(std::move(private_comm)),
      settings_(std::move(settings)),
      link_{private_comm_.get(), rank_in(private_comm_.get()), ranks_in(private_comm_.get()),
            settings_->options.max_message_bytes},
      health_(*settings_) {
  const auto lock = lock_mpi();
  check_mpi(MPI_Comm_set_errhandler(link_.comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
}

Channel::~Channel() { close(); }

void Channel::install(std::unique_ptr<Backend> backend, std::unique_ptr<FailureDetector> detector,
                      Communicator backend_comm) {
  backend_comm_ = std::move(backend_comm);
  const std::lock_guard lock(mutex_);
  assert(queue_.collective() == nullptr);
  health_.install(std::move(detector));
  backend_ = std::move(backend);
  queue_.set_group_id(topology_.group_id);
}

void Channel::connect(Neighbours neighbours) {
  const std::lock_guard lock(mutex_);
  matching_ = std::make_unique<MatchingEngine>(link_, topology_.group_id, std::move(neighbours),
                                               queue_.messages());
}

void Channel::require_usable(const char* name) const {
  if (!may_call_mpi()) require_mpi(name);
  if (closed_) fail<StateError>("{}: the group ended with the cohort::run that made it", name);
}

GpuRoutes& Channel::gpu_routes() {
  if (!gpu_routes_) gpu_routes_ = std::make_unique<GpuRoutes>(topology_.nccl);
  return *gpu_routes_;
}

std::int64_t Channel::collectives_issued() {
  const std::lock_guard lock(mutex_);
  return queue_.collectives_issued();
}

inline void Channel::enqueue(Operation& operation) {
  if (closed_) require_usable(operation.name);
  if (!operation.peer) require_outside_handler(operation.name);
  queue_.push(operation);
}

void Channel::run(const char* name, Task task, const std::optional<Peer>& peer) {
  require_usable(name);
  BlockingOperation operation(name, std::move(task));
  operation.peer = peer;
  operation.blocking = true;
  if (trace::is_on()) [[unlikely]]
    operation.span = trace::Span(trace_kind_of(operation), name);
  std::unique_lock lock(mutex_);
  enqueue(operation);
  const bool overdue = ++blocking_calls_ % thorough_period == 0;
  // Ranks in step finish within this short spin, and never reach the general wait.
  int idle_polls = is_oversubscribed() ? 1 : 128;
  while (idle_polls > 0 && !queue_.has_finished()) idle_polls -= advance() ? 0 : 1;
  queue_.complete_finished(std::move(lock));
  timed_wait_until([&] { return operation.done.load(std::memory_order_acquire); });
  if (overdue) poll_all(PollMode::thorough);
  if (operation.error) std::rethrow_exception(operation.error);
}

void Channel::start(Operation& operation) {
  require_usable(operation.name);
  operation.background &= settings_->options.progress_thread && mpi_is_thread_safe();
  std::unique_lock lock(mutex_);
  // Leaving a backlog to the call that is working through it keeps continuations from nesting.
  const bool backlog = queue_.has_finished();
  enqueue(operation);
  advance();
  if (backlog) {
    lock.unlock();
  } else {
    queue_.complete_finished(std::move(lock));
  }
  if (wants_progress_thread()) request_progress_thread();
}

bool Channel::cancel(Operation& operation) {
  require_usable("cancel");
  std::unique_lock lock(mutex_);
  if (!queue_.messages().cancel(operation)) return operation.message.has_no_sender;
  queue_.finish(operation, std::make_exception_ptr(
                               StateError(fmt::format("{}: it was cancelled", operation.name))));
  queue_.complete_finished(std::move(lock));
  return true;
}

bool Channel::poll(PollMode poll_mode) noexcept {
  const bool idle = !queue_.has_pending();
  if (poll_mode == PollMode::quick && (idle || !may_call_mpi())) return false;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || closed_) return false;
  if (poll_mode == PollMode::thorough && !may_call_mpi()) {
    if (!idle) health_.warn_unless_polled_soon();
    return false;
  }
  if (queue_.collective() != nullptr) WaitTimer::note_pending_collective();
  const bool moved =
      advance() || (poll_mode == PollMode::thorough && watch()) || queue_.has_finished();
  queue_.complete_finished(std::move(lock));
  return moved;
}

bool Channel::advance() {
  health_.note_poll();
  const std::uint64_t before = Task::progress();
  try {
    advance_collectives();
    if (Task::progress() != before) health_.note_collective_progress();
    if (!queue_.messages().empty()) advance_messages();
  } catch (...) {
    break_after_error(std::current_exception(), queue_.collective());
  }
  if (Task::progress() == before) return queue_.has_finished();
  health_.note_progress();
  return true;
}

inline bool Channel::admit(Operation& operation) {
  if (operation.started) return true;
  if (!health_.admit(operation)) [[unlikely]] {
    *settings_->any_group_broken = true;
    health_.report_failure(true);
    return false;
  }
  queue_.mark_started(operation);
  return true;
}

void Channel::advance_collectives() {
  while (Operation* const operation = queue_.collective()) {
    if (!admit(*operation)) {
      queue_.finish_collective(broken_group_error(*operation, *health_.abort_reason()));
      continue;
    }
    if (!poll_task(*operation)) return;
    const std::exception_ptr error = operation->task.error();
    if (error && !std::exchange(failing_on_all_ranks_, false)) std::rethrow_exception(error);
    queue_.finish_collective(error);
  }
}

void Channel::advance_messages() {
  Operation* running = queue_.messages().all().front();
  std::exception_ptr error;
  try {
    // Receives are posted before the endpoint is polled, and resumed after.
    if (running->started) matching_->poll(PollMode::quick);
    queue_.messages().advance(
        [&](Operation& operation) {
          running = &operation;
          if (admit(operation) && !poll_task(operation)) return false;
          error = operation.started ? operation.task.error()
                                    : broken_group_error(operation, *health_.abort_reason());
          if (error) rethrow_mpi_error(error);
          return true;
        },
        [&](Operation& operation) { queue_.finish(operation, error); });
  } catch (...) {
    break_after_error(std::current_exception(), running);
  }
}

/// The part of a poll that is not urgent, and runs only in thorough polls. Returns whether any
/// message moved.
bool Channel::watch() try {
  // Polled even with no receive pending, so that a peer's eager send never waits for one.
  const std::uint64_t before = Task::progress();
  if (matching_) matching_->poll(PollMode::thorough);
  const bool moved = Task::progress() != before;
  if (moved) health_.note_progress();
  if (matching_ && !matching_->endpoint().uses_mpi()) {
    // This keeps the host program's own messages moving while we wait on shared memory.
    int flag = 0;
    check_mpi(MPI_Iprobe(link_.rank, control_tag, link_.comm, &flag, MPI_STATUS_IGNORE),
              "MPI_Iprobe");
  }

  health_.listen();
  answer_for_retired_communicators();
  if (health_.abort_reason()) health_.report_failure(queue_.has_pending());
  if (gpu_routes_) watch_gpu();
  if (queue_.any_unfinished() == nullptr) return moved;
  if (health_.abort_reason()) {
    // A transfer that MPI has begun may yet finish, which is better than ending the job.
    *settings_->any_group_broken = true;
    if (!has_exposed_memory() || health_.stalled_for() > 5s) fail_operations();
  } else if (const auto reason = check_deadlines()) {
    health_.abort(*reason);
    fail_operations();
  }
  return moved;
} catch (...) {
  break_after_error(std::current_exception(), queue_.any_unfinished());
  return false;
}

// Work on a GPU outlasts its operation, so it can fail, or need ending, while none is pending.
void Channel::watch_gpu() {
  if (health_.abort_reason()) return gpu_routes_->abandon(*health_.abort_reason());
  if (const auto failure = gpu_routes_->status()->failure()) std::rethrow_exception(failure);
}

std::optional<AbortReason> Channel::check_deadlines() {
  if (const Operation* const collective = queue_.collective()) {
    if (auto reason = health_.check_collective(*collective, size())) {
      if (gpu_routes_ && LaunchTicket::is_contended()) {
        reason->message +=
            ". All ranks must issue GPU collectives in one order, even across groups";
      }
      return reason;
    }
  }
  HealthMonitor::FailedReceives failed;
  auto reason = health_.check_messages(queue_.messages().all(), failed);
  for (const auto& [receive, why] : failed) {
    queue_.messages().cancel(*receive);
    queue_.finish(*receive, std::make_exception_ptr(TimeoutError(why.message, why.missing)));
  }
  if (reason || queue_.any_unfinished() == nullptr) return reason;
  if (!health_.aborts_on_stall() || has_exposed_memory() || health_.stalled_for() < 1s) return {};
  return AbortReason{
      fmt::format("{}: rank {} abandoned it, because of an exception or MPI_Finalize",
                  queue_.any_unfinished()->name, rank()),
      {rank()}};
}

bool Channel::has_exposed_memory() const noexcept {
  return backend_->has_exposed_memory() || (matching_ && matching_->has_exposed_memory());
}

void Channel::fail_operations() {
  assert(health_.abort_reason());
  const AbortReason& reason = *health_.abort_reason();
  health_.report_failure(queue_.has_pending());
  if (has_exposed_memory()) {
    abort_job(fmt::format("rank {}: {}. Its buffers are still in use, so the job ends", rank(),
                          reason.message));
  }
  *settings_->any_group_broken = true;
  if (gpu_routes_) gpu_routes_->abandon(reason);
  health_.note_collective_progress();
  queue_.fail_all(reason);
}

/// `operation`, if any, gets the error itself, and the others are told that it broke the group.
void Channel::break_after_error(const std::exception_ptr& error, Operation* operation) noexcept {
  health_.abort(
      {fmt::format("{}: rank {} failed midway: {}", operation != nullptr ? operation->name : "poll",
                   rank(), message_of(error)),
       {rank()}});
  fail_operations();
  if (operation != nullptr) operation->error = error;
}

void Channel::break_after_timeout(const TimeoutError& error, int position) noexcept {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  health_.abort_unless_told({error.what(), {}}, position);
  health_.report_failure(queue_.has_pending());
  if (!queue_.has_pending()) call_failure_callback();  // The wait was not a queued operation.
}

Communicator Channel::duplicate_comm(std::string_view operation) try {
  return Communicator::duplicate(link_.comm, *settings_, operation);
} catch (const TimeoutError& error) {
  break_after_timeout(error, rank());
  throw;
}

bool Channel::is_broken() {
  poll(PollMode::thorough);
  const std::lock_guard lock(mutex_);
  return health_.abort_reason().has_value();
}

void Channel::depart() {
  const std::lock_guard lock(mutex_);
  if (!closed_ && !health_.abort_reason() && !queue_.has_pending()) health_.depart();
}

void Channel::close() noexcept {
  if (closed_ || !backend_) return;
  set_abort_on_stall(true);
  std::unique_lock lock(mutex_);
  while (queue_.has_pending()) {
    lock.unlock();
    wait_until([this] { return !queue_.has_pending(); });
    lock.lock();
  }
  if (closed_.exchange(true)) return;
  try {
    health_.depart();
  } catch (const MpiError& error) {
    warn(error.what());
  }
  if (matching_ && may_call_mpi()) {
    matching_->endpoint().close();
  } else if (matching_) {
    const std::lock_guard list_lock(unclosed_endpoints().mutex);
    unclosed_endpoints().engines.push_back(std::move(matching_));
  }
  const std::optional<AbortReason>& broken = health_.abort_reason();
  if (gpu_routes_ && broken) gpu_routes_->abandon(*broken);
  gpu_routes_.reset();
  topology_.nccl.reset();
  std::unique_ptr<FailureDetector> detector = health_.install(nullptr);
  // Within a host, the others read the departure from the segment.
  if (broken || std::ssize(topology_.sharing) == size()) detector.reset();
  backend_.reset();
  matching_.reset();
  lock.unlock();
  close_pending_endpoints();
  if (broken) {
    private_comm_.release();
    backend_comm_.release();
  }
  user_comm_ = {};
  retire_communicator(std::move(private_comm_), std::move(detector));
  backend_comm_ = {};
}

}  // namespace cohort::detail::comm
