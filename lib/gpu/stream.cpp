#include <mutex>

#include "core/async/fiber.hpp"
#include "core/async/progress.hpp"
#include "core/error/report.hpp"
#include "core/os/environment.hpp"
#include "gpu/driver.hpp"
#include "gpu/fault.hpp"
#include "gpu/stream_uses.hpp"

namespace cohort {
namespace detail::gpu {
namespace {

/// A wait for the GPU belongs to no runtime, so only the environment can set this.
Clock::duration gpu_warn_after() {
  constexpr std::chrono::seconds by_default(60);
  try {
    return read_environment().warn_after.value_or(by_default);
  } catch (const ArgumentError&) {
    return by_default;  // A runtime reports it.
  }
}

}  // namespace

OwnedStream::OwnedStream(Priority priority) : stream_(driver::create_stream(priority)) {
  register_stream(stream_);
}

OwnedStream::~OwnedStream() {
  unregister_stream(stream_);
  driver::destroy_stream(stream_);
}

void Event::Destroy::operator()(void* handle) const noexcept { driver::destroy_event(handle); }

void Event::record(Stream stream) {
  if (!handle_) handle_.reset(driver::create_event());
  driver::record_event(handle_.get(), stream);
}

bool Event::ready() const { return !handle_ || driver::query_event(handle_.get()); }

void Event::make_stream_wait(Stream stream) const {
  if (handle_) driver::wait_for_event(stream, handle_.get());
}

void Event::wait() const {
  if (!handle_) return;
  // Blocking in CUDA would starve MPI, and miss the failure of a collective that the stream awaits.
  const auto start = Clock::now();
  const auto is_ready_within = [&](Clock::duration time) {
    bool done = false;
    wait_until([&] {
      done = ready();
      return done || Clock::now() - start >= time;
    });
    return done;
  };
  // A short wait is spared reading the environment. A long one has no deadline, since a kernel may
  // run for any time, and a collective has its own.
  if (!is_ready_within(std::chrono::milliseconds(100)) && !is_ready_within(gpu_warn_after())) {
    warn(fmt::format(
        "this process has been waiting {:.3g} s for a stream of the GPU. Unless its kernels take "
        "that long, one of them hangs or waits for another rank",
        std::chrono::duration<double>(Clock::now() - start).count()));
    is_ready_within(Clock::duration::max());
  }
  // This returns at once. It shows the wait to profilers and to the memory pool.
  driver::synchronize_event(handle_.get());
}

void order(Stream first, Stream then) {
  if (first == then) return;
  // A wait refers to the record before it, so one event serves all.
  static auto* const mutex = new std::mutex;
  static auto* const event = new Event;
  const std::lock_guard lock(*mutex);
  event->record(first);
  event->make_stream_wait(then);
}

void synchronize(Stream stream) {
  Event done;
  done.record(stream);
  done.wait();
}

}  // namespace detail::gpu

namespace cuda {
namespace {

namespace gpu = detail::gpu;

Stream& current() { return detail::fiber_local<Stream>(); }

}  // namespace

Stream current_stream() noexcept { return current(); }

void synchronize() {
  gpu::require("cuda::synchronize");
  gpu::await_results(current());
}

StreamGuard::StreamGuard(Stream stream, const StreamGuardOptions& options)
    : stream_(stream), outer_(current()), ordered_(options.ordered) {
  gpu::require("cuda::StreamGuard");
  if (!gpu::driver::is_shareable(stream)) {
    detail::fail(
        "cuda::StreamGuard: cudaStreamPerThread would mean another stream on Cohort's own thread; "
        "pass one from cudaStreamCreate");
  }
  if (ordered_) gpu::order(outer_, stream_);
  gpu::register_stream(stream_);
  current() = stream_;
}

StreamGuard::~StreamGuard() {
  current() = outer_;
  gpu::unregister_stream(stream_);
  try {
    if (ordered_) gpu::order(stream_, outer_);
  } catch (const DeviceError& error) {
    detail::warn(error.what());
  }
}

}  // namespace cuda
}  // namespace cohort
