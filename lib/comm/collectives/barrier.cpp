#include <cohort/comm/barrier.hpp>

#include "comm/engine/launch.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task barrier_task(Channel& channel, Name name) {
  CollectiveCheck check(channel, name);
  co_await check.compare([] { return std::string(); });
}

}  // namespace

void barrier(const Group& group) { run_now(group, "barrier", barrier_task); }

Future<void> barrier_async(const Group& group) { return launch(group, "barrier", barrier_task); }

}  // namespace cohort
