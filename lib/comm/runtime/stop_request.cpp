#include <cohort/comm/stop_request.hpp>

#include <list>

#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"
#include "core/os/signal_watch.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

/// A cause travels as `rank * NSIG + signal`, so that the least is that of the lowest rank.
constexpr std::int64_t no_cause = INT64_MAX;

Task agree_task(Channel& channel, Name name, std::int64_t* cause) {
  CollectiveCheck check(channel, name);
  const Reduction least = make_reduction(name.text, DType::int64, ReduceOp::min, channel.size());
  const Bytes bytes = bytes_of(*cause);
  const bool is_inline = check.offer_reduction(least, bytes, bytes.data());
  co_await check.compare([] { return std::string(); });
  if (!is_inline) co_await check.transport().all_reduce(bytes, least, 1);
}

}  // namespace

struct StopRequest::State {
  /// The signal that raised the request, or 0 for the program.
  std::optional<int> raised_by() const noexcept {
    for (const SignalWatch& watch : watches) {
      if (watch.arrived()) return watch.signal();
    }
    return raised ? std::optional(0) : std::nullopt;
  }

  std::list<SignalWatch> watches;
  std::atomic<bool> raised = false;
};

StopRequest::StopRequest(const StopRequestOptions& options) : state_(std::make_unique<State>()) {
  for (const int signal : options.signals) {
    if (!SignalWatch::can_watch(signal)) {
      fail("StopRequest: a program cannot catch signal {} and go on; use SIGUSR1 or SIGTERM",
           signal);
    }
  }
  for (const int signal : options.signals) state_->watches.emplace_back(signal, options.chain);
}

StopRequest::~StopRequest() = default;

void StopRequest::raise() noexcept { state_->raised = true; }

bool StopRequest::is_raised() const noexcept { return state_->raised_by().has_value(); }

void StopRequest::reset() noexcept {
  state_->raised = false;
  for (SignalWatch& watch : state_->watches) watch.reset();
}

std::optional<StopCause> StopRequest::agree(const Group& group) const {
  const std::optional<int> signal = state_->raised_by();
  std::int64_t cause = signal ? std::int64_t{group.rank()} * NSIG + *signal : no_cause;
  run_now(group, "StopRequest::agree", agree_task, &cause);
  if (cause == no_cause) return std::nullopt;
  return StopCause{static_cast<int>(cause / NSIG), static_cast<int>(cause % NSIG)};
}

}  // namespace cohort
