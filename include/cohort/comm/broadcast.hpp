#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/coalesce_options.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Overwrites `data` with the root's.
void broadcast(const Group& group, const Output& data, int root);
Future<void> broadcast_async(const Group& group, const AsyncOutput& data, int root);

/// Collective. Overwrites every array with the root's, in few transfers. The arrays may differ in
/// dtype, shape and size from one another, but not between ranks. Arrays may overlap, as tied
/// weights do; if a rank would thus get two values for one place, all ranks throw.
void broadcast_coalesced(const Group& group, const OutputList& arrays, int root,
                         const CoalesceOptions& options = {});
Future<void> broadcast_coalesced_async(const Group& group, AsyncOutputList arrays, int root,
                                       const CoalesceOptions& options = {});

}  // namespace cohort
