#pragma once

#include <cohort/comm/group.hpp>
#include <cohort/comm/runtime.hpp>

#include "c/handles.hpp"

namespace cohort::detail::c {

COHORT_HANDLE(cohort_group, Group);

/// Fails a collective on all ranks, when this rank has a bad argument and cannot call it. Every
/// collective starts with the same consistency check, so this joins that check with the exception
/// being handled, and then rethrows the exception.
[[noreturn]] void fail_on_all_ranks(const Group& group);

/// Returns what `prepare` does, or fails on all ranks the blocking collective that follows.
template <class Prepare>
decltype(auto) or_fail_on_all_ranks(const Group& group, Prepare prepare) {
  try {
    return prepare();
  } catch (...) {
    fail_on_all_ranks(group);
  }
}

template <class Handle>
ObjectOf<Handle>& get_for_collective(const Handle* handle, const Group& group) {
  return *or_fail_on_all_ranks(group, [&] { return &get(handle); });
}

/// The group of a collective that writes to `result`. A null `result` fails on all ranks.
inline const Group& group_for(const cohort_group* handle, const void* result, const char* role) {
  const Group& group = get(handle);
  or_fail_on_all_ranks(group, [&] { required(result, role); });
  return group;
}

/// Collective. `result` is where the caller will put a handle, and must not be null.
Runtime make_runtime(MPI_Comm comm, const cohort_runtime_options* options, const void* result);

}  // namespace cohort::detail::c
