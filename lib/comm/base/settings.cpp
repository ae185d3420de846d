#include "comm/base/settings.hpp"

#include <algorithm>
#include <climits>

#include <cohort/core/cuda.hpp>

#include "core/error/report.hpp"
#include "core/os/environment.hpp"

namespace cohort::detail::comm {
namespace {

/// A century stands for "never", and keeps sums of times from overflowing.
Clock::duration bounded(Duration duration) noexcept {
  return std::chrono::duration_cast<Clock::duration>(
      std::min<Duration>(duration, std::chrono::years(100)));
}

RuntimeOptions with_environment(RuntimeOptions options) {
  const Environment environment = read_environment();
  const auto override_with = [](auto& option, const auto& variable) {
    if (variable) option = *variable;
  };
  override_with(options.timeout, environment.timeout);
  override_with(options.warn_after, environment.warn_after);
  override_with(options.shared_memory, environment.shared_memory);
  override_with(options.shared_memory_directory, environment.shared_memory_directory);
  override_with(options.shared_memory_ranks, environment.shared_memory_ranks);
  override_with(options.max_message_bytes, environment.max_message_bytes);
  override_with(options.mpi_all_reduce, environment.mpi_all_reduce);
  override_with(options.progress_thread, environment.progress_thread);
  override_with(options.nccl, environment.nccl);
  return options;
}

void validate(const RuntimeOptions& options) {
  if (!(options.timeout.count() > 0) || !(options.warn_after.count() > 0)) {
    fail("Runtime: timeout ({} s) and warn_after ({} s) must be positive", options.timeout.count(),
         options.warn_after.count());
  }
  if (options.max_message_bytes == 0 || options.max_message_bytes > INT_MAX) {
    fail("Runtime: max_message_bytes is {}, but must be from 1 to {}", options.max_message_bytes,
         INT_MAX);
  }
  if (options.shared_memory_ranks < 0) {
    fail("Runtime: shared_memory_ranks is {}, but must not be negative",
         options.shared_memory_ranks);
  }
}

void choose_gpu(int ordinal) {
  try {
    cuda::set_device(ordinal);
  } catch (const Error& error) {
    fail("COHORT_GPU_INDEX={} cannot be obeyed: {}", ordinal, error.what());
  }
}

}  // namespace

std::shared_ptr<Settings> Settings::copy() const {
  auto settings = std::make_shared<Settings>();
  settings->options = options;
  settings->error = error;
  settings->any_group_broken = any_group_broken;
  settings->group_timeout = group_timeout.load();
  return settings;
}

Clock::duration Settings::timeout() const noexcept {
  const Duration own = group_timeout;
  return bounded(own.count() > 0 ? own : options.timeout);
}

Clock::duration Settings::warn_after() const noexcept { return bounded(options.warn_after); }

std::shared_ptr<Settings> resolve_settings(const RuntimeOptions& options) {
  auto settings = std::make_shared<Settings>();
  try {
    const RuntimeOptions resolved = with_environment(options);
    validate(resolved);
    if (const auto gpu = read_environment().gpu) choose_gpu(*gpu);
    settings->options = resolved;
  } catch (const ArgumentError&) {
    settings->error = std::current_exception();
  }
  return settings;
}

}  // namespace cohort::detail::comm
