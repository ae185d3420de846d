#include <cohort/comm/stop_request.hpp>

#include "c/groups.hpp"

namespace cohort::detail::c {

static_assert(COHORT_STOP_EXIT_CODE == StopRequest::exit_code);

COHORT_HANDLE(cohort_stop, StopRequest);

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

cohort_status cohort_stop_create(const int* signals, int count, cohort_stop** stop) {
  return guarded_create(__func__, stop, [&] {
    const auto list = list_of(signals, count, "signals");
    make(required(stop, "stop"), StopRequestOptions{.signals = {list.begin(), list.end()}});
  });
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
