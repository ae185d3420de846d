#include "comm/channel.hpp"

#include "comm/mpi/process.hpp"
#include "core/progress_thread.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

class BlockingOperation final : public Operation {
 public:
  using Operation::Operation;
  void complete() noexcept override { done.store(true, std::memory_order_release); }

  std::atomic<bool> done = false;
};

void complete_all(OperationQueue& finished) noexcept {
  while (finished.front() != nullptr) finished.pop().complete();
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

void Channel::enqueue(Operation& operation) {
  if (closed_) require_usable(operation.name);
  queue_.push(operation);
  pending_operations_.store(pending_operations_.load(std::memory_order_relaxed) + 1,
                            std::memory_order_relaxed);
  if (operation.background) ++background_operations_;
}

void Channel::run(const char* name, Task task) {
  require_usable(name);
  BlockingOperation operation(name, std::move(task));
  OperationQueue finished;
  {
    // Ranks in step finish within this short spin, and never reach the general wait.
    const std::lock_guard lock(mutex_);
    enqueue(operation);
    int idle_polls = is_oversubscribed() ? 1 : 128;
    while (idle_polls > 0 && queue_.front() != nullptr) idle_polls -= advance(finished) ? 0 : 1;
  }
  complete_all(finished);
  wait_until([&] { return operation.done.load(std::memory_order_acquire); });
  if (operation.error) std::rethrow_exception(operation.error);
}

void Channel::start(Operation& operation) {
  require_usable(operation.name);
  operation.background &= settings_->options.progress_thread && mpi_is_thread_safe();
  OperationQueue finished;
  {
    const std::lock_guard lock(mutex_);
    enqueue(operation);
    advance(finished);
  }
  if (wants_progress_thread()) request_progress_thread();
  complete_all(finished);
}

bool Channel::poll(Effort effort) noexcept {
  const bool idle = pending_operations_.load(std::memory_order_relaxed) == 0;
  if ((idle && effort == Effort::quick) || !may_call_mpi()) return false;
  OperationQueue finished;
  bool moved = false;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && !closed_) {
    moved = advance(finished);
    if (!moved && effort == Effort::thorough) watch(finished);
  }
  moved |= finished.front() != nullptr;
  complete_all(finished);
  return moved;
}

bool Channel::advance(OperationQueue& finished) {
  const std::uint64_t before = Task::progress();
  try {
    while (Operation* const operation = queue_.front()) {
      if (!std::exchange(operation->started, true)) {
        if (!verdict_) verdict_ = attendance_->arrive();
        if (verdict_) {
          break_group(*verdict_, finished);
          return true;
        }
      }
      if (!operation->task.poll()) break;
      const std::exception_ptr error = operation->task.error();
      if (error && !std::exchange(failing_in_step_, false)) std::rethrow_exception(error);
      retire(finished, error);
    }
  } catch (...) {
    break_after_error(std::current_exception(), finished);
    return true;
  }
  if (Task::progress() == before) return false;
  watchdog_.reset();
  return true;
}

void Channel::watch(OperationQueue& finished) try {
  // This also keeps the host program's own messages moving while we wait on shared memory.
  int flag = 0;
  check_mpi(MPI_Iprobe(link_.rank, notice_tag, link_.comm, &flag, MPI_STATUS_IGNORE), "MPI_Iprobe");
  if (const auto heard = attendance_->listen(); heard && !verdict_) verdict_ = heard;
  const Operation* const operation = queue_.front();
  if (operation == nullptr) return;

  // A transfer that MPI has begun may yet finish, which is better than ending the job.
  const bool exposed = backend_->has_exposed_memory();
  if (verdict_) {
    if (!exposed || watchdog_.stalled_for() > 5s) break_group(*verdict_, finished);
    return;
  }
  auto verdict = watchdog_.check(operation->name, size(), *attendance_, *settings_);
  if (!verdict && impatient_ > 0 && !exposed && watchdog_.stalled_for() > 1s) {
    verdict = {fmt::format("{}: rank {} abandoned it, because of an exception or MPI_Finalize",
                           operation->name, rank()),
               {rank()}};
  }
  if (!verdict) return;
  attendance_->announce(*verdict);
  break_group(*verdict, finished);
} catch (...) {
  break_after_error(std::current_exception(), finished);
}

void Channel::retire(OperationQueue& finished, std::exception_ptr error) {
  Operation& operation = queue_.pop();
  operation.task = {};
  operation.error = std::move(error);
  pending_operations_.store(pending_operations_.load(std::memory_order_relaxed) - 1,
                            std::memory_order_relaxed);
  if (operation.background) --background_operations_;
  finished.push(operation);
}

void Channel::break_group(const Verdict& verdict, OperationQueue& finished) {
  if (backend_->has_exposed_memory()) {
    abort_job(
        fmt::format("rank {}: {}. MPI is still using the operation's buffers, so the job ends",
                    rank(), verdict.reason));
  }
  if (!verdict_) verdict_ = verdict;
  settings_->any_group_broken = true;
  watchdog_.reset();
  while (const Operation* const operation = queue_.front()) {
    const bool its_own = verdict.reason.starts_with(fmt::format("{}:", operation->name));
    const std::string message =
        its_own ? verdict.reason
                : fmt::format("{}: the group was broken by {}", operation->name, verdict.reason);
    retire(finished, std::make_exception_ptr(TimeoutError(message, verdict.missing)));
  }
}

void Channel::break_after_error(const std::exception_ptr& error,
                                OperationQueue& finished) noexcept {
  Operation* const operation = queue_.front();
  const Verdict verdict{
      fmt::format("{}: rank {} failed midway: {}", operation != nullptr ? operation->name : "poll",
                  rank(), message_of(error)),
      {rank()}};
  try {
    if (!verdict_) attendance_->announce(verdict);
  } catch (const MpiError&) {
    warn("the other ranks cannot be told, and will time out: " + verdict.reason);
  }
  break_group(verdict, finished);
  if (operation != nullptr) operation->error = error;
}

bool Channel::is_broken() {
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  return verdict_.has_value();
}

void Channel::depart(bool lingering) {
  const std::lock_guard lock(mutex_);
  if (!closed_ && !verdict_ && queue_.front() == nullptr) attendance_->depart(lingering);
}

void Channel::close() noexcept {
  if (closed_ || !attendance_) return;
  set_impatient(true);
  std::unique_lock lock(mutex_);
  while (queue_.front() != nullptr) {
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
  watchdog_.reset();
  attendance_.reset();
  backend_.reset();
  lock.unlock();
  if (verdict_) {
    private_comm_.release();
    backend_comm_.release();
  }
  user_comm_ = {};
  private_comm_ = {};
  backend_comm_ = {};
}

}  // namespace cohort::detail
