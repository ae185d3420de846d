#pragma once

#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Ends once every rank has called it.
void barrier(const Group& group);
Future<void> barrier_async(const Group& group);

}  // namespace cohort
