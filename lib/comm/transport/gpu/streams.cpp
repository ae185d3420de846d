#include "comm/transport/gpu/streams.hpp"

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/progress_thread.hpp"
#include "core/error/report.hpp"
#include "gpu/fault.hpp"

namespace cohort::detail {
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

std::shared_ptr<NcclCommunicator> Lane::connect(const NcclId& id, int ranks, int rank,
                                                const std::shared_ptr<Settings>& settings) {
  auto communicator = std::make_shared<NcclCommunicator>(id, ranks, rank);
  ++connections_;
  const std::lock_guard lock(mutex_);
  teardown_.add(communicator);
  teardown_.note_user(settings);
  return communicator;
}

void Lane::launch(const std::shared_ptr<NcclCommunicator>& communicator,
                  std::span<const NcclCall> calls) {
  {
    const std::lock_guard lock(mutex_);
    launcher_ = communicator;
  }
  ++launches_;
  communicator->launch(calls, main());
}

void Lane::watch(const char* operation, std::shared_ptr<const gpu::Event> done,
                 std::shared_ptr<GpuStatus> group, std::shared_ptr<Settings> settings) noexcept {
  const bool threaded = settings->options.progress_thread && mpi_is_thread_safe();
  {
    const std::lock_guard lock(mutex_);
    auto communicator = std::exchange(launcher_, nullptr);
    // One that is unsettled has failed in this very operation, which says so and has it aborted.
    if (!communicator || !done || communicator->is_unsettled()) return;
    teardown_.note_user(settings);
    if (flights_.empty()) oldest_since_ = Clock::now();
    flights_.push_back({operation, std::move(done), std::move(communicator), std::move(group),
                        std::move(settings)});
    if (threaded) needs_thread_ = true;
  }
  // The program may next wait for its stream in CUDA itself, where nothing of ours is polled.
  if (threaded) request_progress_thread();
}

bool Lane::poll(Effort effort) noexcept {
  if (effort == Effort::quick) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  try {
    land();
    if (!flights_.empty()) judge(flights_.front());
  } catch (const Error&) {
    abort_all(nullptr, std::current_exception());
  }
  // Freeing a communicator waits for the whole GPU, so it is best begun while none is at work.
  if (flights_.empty() && !launcher_) teardown_.advance();
  return false;
}

void Lane::inspect() noexcept {
  const std::lock_guard lock(mutex_);
  try {
    land();
  } catch (const Error&) {
    abort_all(nullptr, std::current_exception());
  }
}

void Lane::Flight::check() const {
  try {
    communicator->is_settled();
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", operation, error.what());
  }
}

void Lane::land() {
  while (!flights_.empty() && flights_.front().done->ready()) {
    flights_.front().check();  // A kernel may end although it has failed.
    flights_.pop_front();
    oldest_since_ = Clock::now();
    warned_ = false;
  }
  if (flights_.empty()) needs_thread_ = false;
}

void Lane::judge(const Flight& oldest) {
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

void Lane::abandon(const GpuStatus& group, NcclCommunicator* interrupted,
                   const std::exception_ptr& why) noexcept {
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  const auto its_own = [&](const Flight& flight) { return flight.group.get() == &group; };
  if ((interrupted != nullptr && !interrupted->failure()) || std::ranges::any_of(flights_, its_own))
    abort_all(interrupted, why);
}

// What is queued behind a failed kernel may have read its garbage, so none of it is spared.
void Lane::abort_all(NcclCommunicator* culprit, const std::exception_ptr& why) noexcept {
  std::vector<NcclCommunicator*> all;
  for (const Flight& flight : flights_) {
    flight.group->fail(why);
    all.push_back(flight.communicator.get());
  }
  // An abort waits for the whole GPU, and so for any kernel that it leaves running.
  if (launcher_) all.push_back(launcher_.get());
  if (culprit != nullptr) all.push_back(culprit);
  // First, since a thread that waits for the GPU goes on as soon as the kernels end.
  if (!flights_.empty()) {
    gpu::report_failure(why);
    // A program that waits for its stream in CUDA itself would otherwise hear nothing.
    warn("aborting the GPU's collectives, whose results are now invalid: " + message_of(why));
  }
  NcclCommunicator::abort(std::move(all), why);
  flights_.clear();
  needs_thread_ = false;
}

bool Lane::is_idle() {
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  return flights_.empty();
}

void Lane::drain() {
  wait_until([this] { return is_idle(); });
  wait_until([this, start = Clock::now()] {
    const std::lock_guard lock(mutex_);
    return teardown_.may_exit(Clock::now() - start);
  });
}

Lane& lane() {
  // Never destroyed: CUDA may be gone by then.
  static auto* const instance = [] {
    auto* const made = new std::shared_ptr<Lane>(std::make_shared<Lane>());
    register_pollable(*made);
    gpu::set_inspector([]() noexcept { lane().inspect(); });
    started = true;
    return made;
  }();
  return **instance;
}

void drain_lane() noexcept {
  if (started) lane().drain();
}

void copy_on_gpu(const LocalCopy& copy) {
  if (copy.from.empty() || copy.to == copy.from.data()) return;
  gpu::copy_bytes(copy.to, copy.from.data(), copy.from.size(), lane().main());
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

}  // namespace cohort::detail
