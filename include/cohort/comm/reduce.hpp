#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/counts.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Replaces the root's `data` with the reduction over the ranks, and leaves the
/// others' unchanged.
void reduce(const Group& group, const Output& data, int root, ReduceOp op = ReduceOp::sum);
Future<void> reduce_async(const Group& group, const AsyncOutput& data, int root,
                          ReduceOp op = ReduceOp::sum);

/// Collective. Reduces `input` over the ranks, and gives rank r the r-th of as many equal blocks.
void reduce_scatter(const Group& group, const Input& input, const Output& output,
                    ReduceOp op = ReduceOp::sum);
Future<void> reduce_scatter_async(const Group& group, const AsyncInput& input,
                                  const AsyncOutput& output, ReduceOp op = ReduceOp::sum);

/// The same with blocks of `counts[r]` elements. All ranks pass the same counts.
void reduce_scatter(const Group& group, const Input& input, const Output& output,
                    const Counts& counts, ReduceOp op = ReduceOp::sum);
Future<void> reduce_scatter_async(const Group& group, const AsyncInput& input,
                                  const AsyncOutput& output, const Counts& counts,
                                  ReduceOp op = ReduceOp::sum);

}  // namespace cohort
