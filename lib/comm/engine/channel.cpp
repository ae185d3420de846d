#include "comm/engine/channel.hpp"

#include <thread>

#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/progress_thread.hpp"
#include "core/async/wait_time.hpp"
#include "core/error/report.hpp"
#include "core/trace/history.hpp"
#include "trace/tracing.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

class BlockingOperation final : public Operation {
 public:
  using Operation::Operation;
  void complete() noexcept override { done.store(true, std::memory_order_release); }

  std::atomic<bool> done = false;
};

/// Cheaper than an atomic addition, for a counter that others only read without the lock.
void add_under_lock(std::atomic<int>& counter, int amount) noexcept {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

trace::Kind kind_of(const Operation& operation) noexcept {
  return operation.peer ? trace::Kind::message : trace::Kind::collective;
}

/// Names a group in a few digits, alike on all of its ranks.
int label_of(const Topology& topology) noexcept {
  return static_cast<std::uint16_t>(topology.group_id);
}

bool poll_task(Operation& operation) {
  if (!operation.span) [[likely]]
    return operation.task.poll();
  const trace::Running running(operation.span);
  return operation.task.poll();
}

std::exception_ptr broken_error(const Operation& operation, const Verdict& verdict) {
  const bool its_own = verdict.reason.starts_with(fmt::format("{}:", operation.name));
  return std::make_exception_ptr(TimeoutError(
      its_own ? verdict.reason
              : fmt::format("{}: the group was broken by {}", operation.name, verdict.reason),
      verdict.missing));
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

}  // namespace

Channel::Channel(Communicator user_comm, Communicator private_comm,
                 std::shared_ptr<Settings> settings)
    : mutex_(mpi_is_thread_safe() ? own_mutex_ : serial_mpi_mutex()),
      user_comm_(std::move(user_comm)),
      private_comm_(std::move(private_comm)),
      settings_(std::move(settings)) {
  const auto lock = lock_mpi();
  link_.comm = private_comm_.get();
  link_.max_message_bytes = settings_->options.max_message_bytes;
  check_mpi(MPI_Comm_set_errhandler(link_.comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check_mpi(MPI_Comm_rank(link_.comm, &link_.rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(link_.comm, &link_.size), "MPI_Comm_size");
}

Channel::~Channel() { close(); }

void Channel::install(std::unique_ptr<Backend> backend, std::unique_ptr<Attendance> attendance,
                      Communicator backend_comm) {
  backend_comm_ = std::move(backend_comm);
  const std::lock_guard lock(mutex_);
  watchdog_.reset();
  backend_ = std::move(backend);
  attendance_ = std::move(attendance);
}

void Channel::require_usable(const char* name) const {
  if (!may_call_mpi()) require_mpi(name);
  if (closed_) fail<StateError>("{}: the group ended with the cohort::run that made it", name);
}

Mailbox& Channel::mailbox() {
  if (!mailbox_) {
    mailbox_ =
        std::make_unique<Mailbox>(link_, topology_.group_id, backend_->letter_boxes(), messages_);
  }
  return *mailbox_;
}

GpuRoutes& Channel::gpu_routes() {
  if (!gpu_routes_) gpu_routes_ = std::make_unique<GpuRoutes>(topology_.nccl);
  return *gpu_routes_;
}

std::int64_t Channel::collectives_issued() {
  const std::lock_guard lock(mutex_);
  return collectives_issued_;
}

void Channel::enqueue(Operation& operation) {
  if (closed_) require_usable(operation.name);
  if (!operation.peer) refuse_in_handler(operation.name);
  if (operation.peer) {
    messages_.add(operation);
    operation.ticket =
        trace::group_history.begin(trace::Kind::message, operation.name, operation.peer->rank,
                                   operation.peer->tag, label_of(topology_));
  } else {
    collectives_.push(operation);
    operation.sequence = ++collectives_issued_;
    operation.ticket = trace::group_history.begin(trace::Kind::collective, operation.name, -1,
                                                  operation.sequence, label_of(topology_));
  }
  add_under_lock(pending_operations_, 1);
  if (operation.background) ++background_operations_;
}

// One at a time, leaving the rest where a poll finds them: a continuation may wait for the next.
void Channel::complete_finished(std::unique_lock<std::mutex> lock) noexcept {
  if (current_fiber() != nullptr) return;  // Others' continuations must not run inside a handler.
  while (finished_.front() != nullptr) {
    Operation& operation = finished_.pop();
    const bool last = finished_.front() == nullptr;
    add_under_lock(pending_operations_, -1);
    if (operation.background) --background_operations_;
    lock.unlock();
    operation.complete();
    if (last) return;
    lock.lock();
  }
}

void Channel::run(const char* name, Task task, const std::optional<Peer>& peer) {
  require_usable(name);
  BlockingOperation operation(name, std::move(task));
  operation.peer = peer;
  operation.blocking = true;
  if (trace::is_on()) [[unlikely]]
    operation.span = trace::Span(kind_of(operation), name);
  std::unique_lock lock(mutex_);
  enqueue(operation);
  const bool overdue = ++blocking_calls_ % thorough_period == 0;
  // Ranks in step finish within this short spin, and never reach the general wait.
  int idle_polls = is_oversubscribed() ? 1 : 128;
  while (idle_polls > 0 && finished_.front() == nullptr) idle_polls -= advance() ? 0 : 1;
  complete_finished(std::move(lock));
  timed_wait_until([&] { return operation.done.load(std::memory_order_acquire); });
  if (overdue) poll_all(Effort::thorough);
  if (operation.error) std::rethrow_exception(operation.error);
}

void Channel::start(Operation& operation) {
  require_usable(operation.name);
  operation.background &= settings_->options.progress_thread && mpi_is_thread_safe();
  std::unique_lock lock(mutex_);
  // Leaving a backlog to the call that is working through it keeps continuations from nesting.
  const bool backlog = finished_.front() != nullptr;
  enqueue(operation);
  advance();
  if (backlog) {
    lock.unlock();
  } else {
    complete_finished(std::move(lock));
  }
  if (wants_progress_thread()) request_progress_thread();
}

bool Channel::poll(Effort effort) noexcept {
  const bool idle = pending_operations_.load(std::memory_order_relaxed) == 0;
  if (idle && effort == Effort::quick) return false;
  if (!may_call_mpi()) {
    if (!idle && effort == Effort::thorough) watch_main_thread();
    return false;
  }
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || closed_) return false;
  if (collectives_.front() != nullptr) WaitTimer::note_pending_collective();
  bool moved = advance();
  if (!moved && effort == Effort::thorough) watch();
  moved |= finished_.front() != nullptr;
  complete_finished(std::move(lock));
  return moved;
}

// This thread can neither advance an operation nor end it, so all it can do is explain the wait.
void Channel::watch_main_thread() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const auto now = Clock::now();
  if (!warn_of_neglect_at_) warn_of_neglect_at_ = now + settings_->warn_after();
  if (now < *warn_of_neglect_at_) return;
  warn_of_neglect_at_ = Clock::time_point::max();
  warn(
      "a thread is waiting for an operation that only the thread that initialised MPI may advance; "
      "call cohort::poll there, or initialise MPI with MPI_THREAD_MULTIPLE");
}

bool Channel::advance() {
  warn_of_neglect_at_.reset();
  const std::uint64_t before = Task::progress();
  try {
    advance_collectives();
    if (Task::progress() != before) watchdog_.reset();
    if (!messages_.empty()) advance_messages();
  } catch (...) {
    break_after_error(std::current_exception());
  }
  if (Task::progress() == before) return finished_.front() != nullptr;
  still_since_.reset();
  return true;
}

inline bool Channel::admit(Operation& operation) {
  if (operation.started) return true;
  if (!verdict_) verdict_ = attendance_->arrive(!operation.peer);
  if (verdict_) {
    account_for_breakage();
    return false;
  }
  if (trace::is_on()) [[unlikely]]
    trace_start(operation);
  return operation.started = true;
}

[[gnu::cold]] void Channel::trace_start(Operation& operation) const noexcept {
  if (!operation.blocking) {
    operation.span = trace::Span(kind_of(operation), operation.name, trace::Place::apart);
  }
  operation.span.describe([&](trace::Details& details) {
    details.group = label_of(topology_);
    if (operation.peer) {
      details.peer = operation.peer->rank;
      details.tag = operation.peer->tag;
    } else {
      details.sequence = operation.sequence;
    }
  });
}

// Before anyone sees the error, as a program may answer it with MPI_Abort.
[[gnu::cold]] void Channel::account_for_breakage() noexcept {
  if (std::exchange(accounted_for_breakage_, true)) return;
  if (impatient_ > 0 || std::uncaught_exceptions() > 0) return;
  trace::print_history();
  if (pending_operations_ > 0) trace::save_locked();
}

void Channel::advance_collectives() {
  while (Operation* const operation = collectives_.front()) {
    if (!admit(*operation)) {
      retire(collectives_.pop(), broken_error(*operation, *verdict_));
      continue;
    }
    if (!poll_task(*operation)) return;
    const std::exception_ptr error = operation->task.error();
    if (error && !std::exchange(failing_in_step_, false)) std::rethrow_exception(error);
    retire(collectives_.pop(), error);
  }
}

void Channel::advance_messages() {
  // Receives are posted before the mailbox is emptied, and resumed after.
  if (messages_.all().front()->started) mailbox().poll();
  std::exception_ptr error;
  messages_.advance(
      [&](Operation& operation) {
        const std::uint64_t before = Task::progress();
        if (admit(operation) && !poll_task(operation)) {
          if (Task::progress() != before) operation.peer->stalled_since.reset();
          return false;
        }
        error = operation.started ? operation.task.error() : broken_error(operation, *verdict_);
        if (error) rethrow_mpi_error(error);
        return true;
      },
      [&](Operation& operation) { retire(operation, error); });
}

void Channel::watch() try {
  // This also keeps the host program's own messages moving while we wait on shared memory.
  int flag = 0;
  check_mpi(MPI_Iprobe(link_.rank, notice_tag, link_.comm, &flag, MPI_STATUS_IGNORE), "MPI_Iprobe");
  if (mailbox_) mailbox_->poll();
  if (!verdict_) verdict_ = attendance_->listen();
  if (verdict_) account_for_breakage();
  if (gpu_routes_) watch_gpu();
  if (pending_operations_ == 0) return;

  if (!still_since_) still_since_ = Clock::now();
  if (verdict_) {
    // A transfer that MPI has begun may yet finish, which is better than ending the job.
    if (!has_exposed_memory() || Clock::now() - *still_since_ > 5s) break_group(*verdict_);
  } else if (const auto verdict = judge()) {
    attendance_->announce(*verdict);
    break_group(*verdict);
  }
} catch (...) {
  break_after_error(std::current_exception());
}

// Work on a GPU outlasts its operation, so it can fail, or need ending, while none is pending.
void Channel::watch_gpu() {
  if (verdict_) return gpu_routes_->abandon(*verdict_);
  if (const auto failure = gpu_routes_->status()->failure()) std::rethrow_exception(failure);
}

std::optional<Verdict> Channel::judge() {
  const Operation* const collective = collectives_.front();
  if (collective != nullptr) {
    if (auto verdict = watchdog_.check(collective->name, size(), *attendance_, *settings_)) {
      if (gpu_routes_ && Turn::is_contended()) {
        verdict->reason +=
            ". All ranks must issue GPU collectives in one order, even across groups";
      }
      return verdict;
    }
  }
  if (auto verdict = judge_messages()) return verdict;
  if (impatient_ == 0 || has_exposed_memory() || Clock::now() - *still_since_ < 1s) return {};
  return Verdict{
      fmt::format("{}: rank {} abandoned it, because of an exception or MPI_Finalize",
                  (collective != nullptr ? collective : messages_.all().front())->name, rank()),
      {rank()}};
}

// The more there are, the less often, so that this stays a small share of a wait.
std::optional<Verdict> Channel::judge_messages() {
  if (messages_.empty()) return {};
  const auto now = Clock::now();
  if (now < judge_messages_at_) return {};
  judge_messages_at_ = now + messages_.all().size() * 1us;
  for (Operation* const message : messages_.all()) {
    if (auto verdict = check_peer(message->name, *message->peer, *attendance_, *settings_))
      return verdict;
  }
  return {};
}

bool Channel::has_exposed_memory() const noexcept {
  return backend_->has_exposed_memory() || (mailbox_ && mailbox_->link().open_transfers > 0);
}

inline void Channel::retire(Operation& operation, std::exception_ptr error) {
  operation.task = {};
  const auto outcome = error ? trace::Event::Outcome::failed : trace::Event::Outcome::done;
  trace::group_history.finish(operation.ticket, outcome);
  if (operation.span && !operation.blocking) operation.span.end(outcome);
  operation.error = std::move(error);
  if (verdict_) settings_->any_group_broken = true;
  finished_.push(operation);
}

void Channel::break_group(const Verdict& verdict) {
  account_for_breakage();
  if (has_exposed_memory()) {
    abort_job(fmt::format("rank {}: {}. Its buffers are still in use, so the job ends", rank(),
                          verdict.reason));
  }
  if (!verdict_) verdict_ = verdict;
  settings_->any_group_broken = true;
  if (gpu_routes_) gpu_routes_->abandon(verdict);
  watchdog_.reset();
  while (const Operation* const operation = collectives_.front()) {
    retire(collectives_.pop(), broken_error(*operation, verdict));
  }
  for (Operation* const message : messages_.take_all()) {
    retire(*message, broken_error(*message, verdict));
  }
}

void Channel::announce(const Verdict& verdict) noexcept try {
  attendance_->announce(verdict);
} catch (const MpiError&) {
  warn("the other ranks cannot be told, and will time out: " + verdict.reason);
}

bool Channel::hears_verdict_within(Clock::duration time) noexcept try {
  for (const auto end = Clock::now() + time; !attendance_->listen();) {
    if (Clock::now() >= end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
} catch (const MpiError&) {
  return false;
}

void Channel::break_after_error(const std::exception_ptr& error) noexcept {
  Operation* operation = collectives_.front();
  if (operation == nullptr && !messages_.empty()) operation = messages_.all().front();
  const Verdict verdict{
      fmt::format("{}: rank {} failed midway: {}", operation != nullptr ? operation->name : "poll",
                  rank(), message_of(error)),
      {rank()}};
  if (!verdict_) announce(verdict);
  break_group(verdict);
  if (operation != nullptr) operation->error = error;
}

void Channel::break_after_timeout(const TimeoutError& error, int position) noexcept {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  if (!verdict_) {
    verdict_ = Verdict{error.what(), {}};
    // Many may reach the deadline together, and they must not all tell everyone.
    if (!hears_verdict_within(turn_to_speak(position))) announce(*verdict_);
  }
  account_for_breakage();  // This saves the trace only if an operation is pending.
  if (pending_operations_ == 0) trace::save_locked();
}

Communicator Channel::duplicate_comm(std::string_view operation) try {
  return Communicator::duplicate(link_.comm, *settings_, operation);
} catch (const TimeoutError& error) {
  break_after_timeout(error, rank());
  throw;
}

bool Channel::is_broken() {
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  return verdict_.has_value();
}

void Channel::depart(bool lingering) {
  const std::lock_guard lock(mutex_);
  if (!closed_ && !verdict_ && pending_operations_ == 0) attendance_->depart(lingering);
}

void Channel::close() noexcept {
  if (closed_ || !attendance_) return;
  set_impatient(true);
  std::unique_lock lock(mutex_);
  while (pending_operations_ > 0) {
    lock.unlock();
    wait_until([this] { return pending_operations_ == 0; });
    lock.lock();
  }
  if (closed_.exchange(true)) return;
  try {
    if (may_call_mpi()) attendance_->depart(false);
  } catch (const MpiError& error) {
    warn(error.what());
  }
  if (gpu_routes_ && verdict_) gpu_routes_->abandon(*verdict_);
  gpu_routes_.reset();
  topology_.nccl.reset();
  watchdog_.reset();
  attendance_.reset();
  backend_.reset();
  mailbox_.reset();
  lock.unlock();
  if (verdict_) {
    private_comm_.release();
    backend_comm_.release();
  }
  user_comm_ = {};
  retire_communicator(std::move(private_comm_));
  backend_comm_ = {};
}

}  // namespace cohort::detail
