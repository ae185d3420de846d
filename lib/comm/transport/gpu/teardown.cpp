#include "comm/transport/gpu/teardown.hpp"

#include <algorithm>
#include <utility>

#include "comm/base/wording.hpp"
#include "core/error/report.hpp"
#include "core/os/quiet_thread.hpp"

namespace cohort::detail::comm {

void Teardown::add(const std::shared_ptr<NcclCommunicator>& communicator) {
  entries_.push_back({communicator, communicator});
}

void Teardown::note_user(const std::shared_ptr<Settings>& settings) noexcept {
  if (!settings_ || settings->timeout() > settings_->timeout()) settings_ = settings;
}

void Teardown::advance() {
  for (Entry& entry : entries_) {
    if (entry.communicator.use_count() == 1) {
      // If there is no thread to be had, the next call tries again.
      entry.thread = start_quiet_thread([dropped = entry.communicator] { dropped->destroy(); });
      if (entry.thread.joinable()) entry.communicator.reset();
    } else if (entry.thread.joinable() && entry.alive.expired()) {
      entry.thread.join();
    }
  }
  std::erase_if(entries_,
                [](const Entry& entry) { return !entry.communicator && !entry.thread.joinable(); });
}

bool Teardown::may_exit(Clock::duration waited) {
  advance();
  const auto busy =
      std::ranges::find_if(entries_, [](const Entry& entry) { return entry.thread.joinable(); });
  if (busy == entries_.end()) return true;
  if (waited >= settings_->timeout()) {
    warn(
        fmt::format("NCCL has not closed a communicator after {}, so other ranks may not get all "
                    "that this one has sent",
                    in_words(waited)));
    busy->thread.detach();
  } else if (waited >= settings_->warn_after() && !std::exchange(warned_, true)) {
    warn(
        fmt::format("this rank has finished, and has been waiting {} for NCCL to send the rest of "
                    "its data and for the host's other ranks",
                    in_words(waited)));
  }
  return false;
}

}  // namespace cohort::detail::comm
