#include "comm/gpu/lane.hpp"

#include "comm/mpi/process.hpp"
#include "comm/wording.hpp"
#include "core/gpu/fault.hpp"
#include "core/progress_thread.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> started = false;

}  // namespace

std::shared_ptr<NcclCommunicator> Lane::connect(const NcclId& id, int ranks, int rank) {
  auto communicator = std::make_shared<NcclCommunicator>(id, ranks, rank);
  const std::lock_guard lock(mutex_);
  return communicators_.emplace_back(std::move(communicator));
}

void Lane::launch(NcclCommunicator& communicator, std::span<const NcclCall> calls) {
  {
    const std::lock_guard lock(mutex_);
    launcher_ = &communicator;
  }
  communicator.launch(calls, main());
}

void Lane::end_launches() noexcept {
  const std::lock_guard lock(mutex_);
  launcher_ = nullptr;
}

void Lane::watch(const char* operation, std::shared_ptr<const gpu::Event> done,
                 std::shared_ptr<NcclCommunicator> communicator,
                 std::shared_ptr<Settings> settings) {
  const bool threaded = settings->options.progress_thread && mpi_is_thread_safe();
  {
    const std::lock_guard lock(mutex_);
    if (flights_.empty()) oldest_since_ = Clock::now();
    flights_.push_back({operation, std::move(done), std::move(communicator), std::move(settings)});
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
  if (flights_.empty() && launcher_ == nullptr) retire();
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

void Lane::abandon(NcclCommunicator& communicator, const std::exception_ptr& why) noexcept {
  if (communicator.failure()) return;
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  const auto its_own = [&](const Flight& flight) {
    return flight.communicator.get() == &communicator;
  };
  if (communicator.is_unsettled() || std::ranges::any_of(flights_, its_own))
    abort_all(&communicator, why);
}

// What is queued behind a failed kernel may have read its garbage, so none of it is spared.
void Lane::abort_all(NcclCommunicator* culprit, const std::exception_ptr& why) noexcept {
  std::vector<NcclCommunicator*> all(culprit != nullptr ? 1 : 0, culprit);
  for (const Flight& flight : flights_) all.push_back(flight.communicator.get());
  // An abort waits for the whole GPU, and so for any kernel that it leaves running.
  if (launcher_ != nullptr) all.push_back(launcher_);
  // First, since a thread that waits for the GPU goes on as soon as the kernels end.
  if (!flights_.empty()) {
    gpu::report_failure(why);
    // A program that waits for its stream in CUDA itself would otherwise hear nothing.
    warn("aborting the GPU's collectives, whose results are now invalid: " + message_of(why));
  }
  NcclCommunicator::abort(all, why);
  flights_.clear();
  needs_thread_ = false;
}

// Freeing a communicator waits for the whole GPU, so this is only called while none is at work.
void Lane::retire() {
  const auto lingers = [](NcclCommunicator& communicator, bool starts) {
    try {
      if (starts && communicator.is_unsettled()) return false;
      if (starts) communicator.finalize();
      return !communicator.is_settled();
    } catch (const Error&) {
      return false;  // Its work is over, and its failure has been told.
    }
  };
  std::erase_if(retirees_, [&](const Retiree& retiree) {
    return !lingers(*retiree.communicator, false) || Clock::now() > retiree.deadline;
  });
  std::erase_if(communicators_, [&](const auto& communicator) {
    if (communicator.use_count() > 1) return false;
    if (lingers(*communicator, true)) retirees_.push_back({communicator, Clock::now() + 10s});
    return true;
  });
}

bool Lane::is_drained() {
  poll(Effort::thorough);
  const std::lock_guard lock(mutex_);
  return flights_.empty() && retirees_.empty();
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
  if (started) wait_until([] { return lane().is_drained(); });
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
