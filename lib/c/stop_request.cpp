#include <cohort/comm/stop_request.hpp>

#include "c/groups.hpp"

namespace cohort::detail::c {

static_assert(COHORT_STOP_EXIT_CODE == StopRequest::exit_code);

COHORT_HANDLE(cohort_stop, StopRequest);

namespace {

void make_stop(cohort_stop** stop, const int* signals, int count, StopRequestOptions options) {
  const auto list = list_of(signals, count, "signals");
  options.signals.assign(list.begin(), list.end());
  make(required(stop, "stop"), options);
}

}  // namespace

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

cohort_status cohort_stop_create(const int* signals, int count, cohort_stop** stop) {
  return guarded_create(__func__, stop, [&] { make_stop(stop, signals, count, {}); });
}

cohort_status cohort_stop_create_unchained(const int* signals, int count, cohort_stop** stop) {
  return guarded_create(__func__, stop, [&] { make_stop(stop, signals, count, {.chain = false}); });
}

cohort_status cohort_stop_raise(cohort_stop* stop) {
  return guarded(__func__, [&] { get(stop).raise(); });
}

cohort_status cohort_stop_reset(cohort_stop* stop) {
  return guarded(__func__, [&] { get(stop).reset(); });
}

cohort_status cohort_stop_agree(const cohort_stop* stop, const cohort_group* group,
                                bool* stopping) {
  return guarded(__func__, [&] {
    const Group& ranks = group_for(group, stopping, "stopping");
    *stopping = get_for_collective(stop, ranks).agree(ranks).has_value();
  });
}
