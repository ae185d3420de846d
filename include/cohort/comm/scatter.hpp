#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/counts.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Gives rank r the r-th of as many equal blocks of the root's `input`. The other
/// ranks' input is ignored: pass `View()`.
void scatter(const Group& group, const Input& input, const Output& output, int root);
Future<void> scatter_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                           int root);

/// The same with blocks of `counts[r]` elements. Only the root's counts are read.
void scatter(const Group& group, const Input& input, const Output& output, const Counts& counts,
             int root);
Future<void> scatter_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                           const Counts& counts, int root);

}  // namespace cohort
