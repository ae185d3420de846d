#include "comm/transport/gpu/streams.hpp"

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/progress_thread.hpp"
#include "core/error/report.hpp"
#include "gpu/fault.hpp"

namespace cohort::detail::comm {
namespace {

std::atomic<bool> started = false;

}  // namespace

void GpuStatus::fail(const std::exception_ptr& why) noexcept {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = why;
}

std::exception_ptr GpuStatus::failure() const noexcept {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::shared_ptr<NcclCommunicator> CommStreams::connect(const NcclId& id, int ranks, int rank,
                                                       const std::shared_ptr<Settings>& settings) {
  auto communicator = std::make_shared<NcclCommunicator>(id, ranks, rank);
  ++connections_;
  const std::lock_guard lock(mutex_);
  teardown_.add(communicator);
  teardown_.note_user(settings);
  return communicator;
}

void CommStreams::launch(const std::shared_ptr<NcclCommunicator>& communicator,
                         std::span<const NcclCall> calls) {
  {
    const std::lock_guard lock(mutex_);
    launcher_ = communicator;
  }
  ++launches_;
  communicator->launch(calls, main());
}

void CommStreams::watch(const char* operation, std::shared_ptr<const gpu::Event> done,
                        std::shared_ptr<GpuStatus> group,
                        std::shared_ptr<Settings> settings) noexcept {
  const bool threaded = settings->options.progress_thread && mpi_is_thread_safe();
  {
    const std::lock_guard lock(mutex_);
    auto communicator = std::exchange(launcher_, nullptr);
    // A communicator that is still unsettled has failed in this operation, which reports the error
    // and aborts it.
    if (!communicator || !done || communicator->is_unsettled()) return;
    teardown_.note_user(settings);
    if (pending_launches_.empty()) oldest_since_ = Clock::now();
    pending_launches_.push_back({operation, std::move(done), std::move(communicator),
                                 std::move(group), std::move(settings)});
    if (threaded) needs_thread_ = true;
  }
  // The program may next wait for its stream in CUDA itself, where nothing of ours is polled.
  if (threaded) request_progress_thread();
}

bool CommStreams::poll(PollMode poll_mode) noexcept {
  if (poll_mode == PollMode::quick) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  try {
    retire_finished();
    if (!pending_launches_.empty()) check_deadline(pending_launches_.front());
  } catch (const Error&) {
    abort_all(nullptr, std::current_exception());
  }
  // Freeing a communicator waits for the whole GPU, so it is best begun while none is at work.
  if (pending_launches_.empty() && !launcher_) teardown_.advance();
  return false;
}

void CommStreams::inspect() noexcept {
  const std::lock_guard lock(mutex_);
  try {
    retire_finished();
  } catch (const Error&) {
    abort_all(nullptr, std::current_exception());
  }
}

void CommStreams::PendingLaunch::check() const {
  try {
    communicator->is_settled();
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", operation, error.what());
  }
}

void CommStreams::retire_finished() {
  while (!pending_launches_.empty() && pending_launches_.front().done->ready()) {
    pending_launches_.front().check();  // A kernel may end although it has failed.
    pending_launches_.pop_front();
    oldest_since_ = Clock::now();
    warned_ = false;
  }
  if (pending_launches_.empty()) needs_thread_ = false;
}

void CommStreams::check_deadline(const PendingLaunch& oldest) {
  oldest.check();
  const Clock::duration stalled = Clock::now() - oldest_since_;
  if (stalled >= oldest.settings->timeout()) {
    fail<TimeoutError>(
        "{}: timed out after {} waiting for the GPU, although every rank has called it. Check the "
        "other ranks' GPUs and the network, and that all ranks issue GPU collectives in one order",
        oldest.operation, in_words(oldest.settings->timeout()));
  }
  if (stalled >= oldest.settings->warn_after() && !std::exchange(warned_, true)) {
    warn(fmt::format("{} has been waiting {} for the GPU", oldest.operation, in_words(stalled)));
  }
}

void CommStreams::abandon(const GpuStatus& group, NcclCommunicator* interrupted,
                          const std::exception_ptr& why) noexcept {
  poll(PollMode::thorough);
  const std::lock_guard lock(mutex_);
  const auto its_own = [&](const PendingLaunch& pending) { return pending.group.get() == &group; };
  if ((interrupted != nullptr && !interrupted->failure()) ||
      std::ranges::any_of(pending_launches_, its_own))
    abort_all(interrupted, why);
}

// What is queued behind a failed kernel may have read its garbage, so none of it is spared.
void CommStreams::abort_all(NcclCommunicator* interrupted, const std::exception_ptr& why) noexcept {
  std::vector<NcclCommunicator*> all;
  for (const PendingLaunch& pending : pending_launches_) {
    pending.group->fail(why);
    all.push_back(pending.communicator.get());
  }
  // An abort waits for the whole GPU, and so for any kernel that it leaves running.
  if (launcher_) all.push_back(launcher_.get());
  if (interrupted != nullptr) all.push_back(interrupted);
  // First, since a thread that waits for the GPU goes on as soon as the kernels end.
  if (!pending_launches_.empty()) {
    gpu::report_failure(why);
    // A program that waits for its stream in CUDA itself would otherwise hear nothing.
    warn("aborting the GPU's collectives, whose results are now invalid: " + message_of(why));
  }
  NcclCommunicator::abort(std::move(all), why);
  pending_launches_.clear();
  needs_thread_ = false;
}

bool CommStreams::is_idle() {
  poll(PollMode::thorough);
  const std::lock_guard lock(mutex_);
  return pending_launches_.empty();
}

void CommStreams::drain() {
  wait_until([this] { return is_idle(); });
  wait_until([this, start = Clock::now()] {
    const std::lock_guard lock(mutex_);
    return teardown_.may_exit(Clock::now() - start);
  });
}

CommStreams& comm_streams() {
  // Never destroyed: CUDA may be gone by then.
  static auto* const instance = [] {
    auto* const made = new std::shared_ptr<CommStreams>(std::make_shared<CommStreams>());
    register_pollable(*made);
    gpu::set_inspector([]() noexcept { comm_streams().inspect(); });
    started = true;
    return made;
  }();
  return **instance;
}

void drain_comm_streams() noexcept {
  if (started) comm_streams().drain();
}

void copy_on_gpu(const LocalCopy& copy) {
  if (copy.from.empty() || copy.to == copy.from.data()) return;
  gpu::copy_bytes(copy.to, copy.from.data(), copy.from.size(), comm_streams().main());
}

void upload(Bytes to, const Block& pinned, Stream stream) {
  gpu::copy_bytes(to.data(), pinned.data.get(), to.size(), stream);
  gpu::record_use(pinned, stream);
}

void download(const Block& pinned, Bytes from, Stream stream) {
  gpu::copy_bytes(pinned.data.get(), from.data(), from.size(), stream);
  gpu::record_use(pinned, stream);
}

Task catch_up_with(Stream stream) {
  gpu::Event reached;
  reached.record(stream);
  co_await until([&reached] { return reached.ready(); });
}

}  // namespace cohort::detail::comm
