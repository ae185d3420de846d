#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Replaces each element of `data` with its reduction over the ranks. Every rank gets
/// the same bits.
void all_reduce(const Group& group, const Output& data, ReduceOp op = ReduceOp::sum);
Future<void> all_reduce_async(const Group& group, const AsyncOutput& data,
                              ReduceOp op = ReduceOp::sum);

}  // namespace cohort
