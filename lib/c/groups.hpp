#pragma once

#include <cohort/comm/group.hpp>
#include <cohort/comm/runtime.hpp>

#include "c/handles.hpp"

namespace cohort::detail::c {

COHORT_HANDLE(cohort_group, Group);

/// Takes this rank's place in a collective that it cannot call. Every collective starts with the
/// same ballot, so the others fail with the exception being handled, which this rethrows.
[[noreturn]] void withdraw(const Group& group);

/// Returns what `prepare` does, or withdraws from the blocking collective that was to follow.
template <class Prepare>
decltype(auto) or_withdraw(const Group& group, Prepare prepare) {
  try {
    return prepare();
  } catch (...) {
    withdraw(group);
  }
}

template <class Handle>
ObjectOf<Handle>& get_or_withdraw(const Handle* handle, const Group& group) {
  return *or_withdraw(group, [&] { return &get(handle); });
}

/// The group for a collective that has to write to `result`.
inline const Group& group_for(const cohort_group* handle, const void* result, const char* role) {
  const Group& group = get(handle);
  or_withdraw(group, [&] { required(result, role); });
  return group;
}

/// Collective. `result` is where the caller will put a handle.
Runtime make_runtime(MPI_Comm comm, const cohort_runtime_options* options, const void* result);

}  // namespace cohort::detail::c
