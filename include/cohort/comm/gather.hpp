#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/counts.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Fills every rank's `output` with the ranks' inputs, which have one size, in order.
void all_gather(const Group& group, const Input& input, const Output& output);
Future<void> all_gather_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output);

/// The same for inputs of `counts[r]` elements. All ranks pass the same counts.
void all_gather(const Group& group, const Input& input, const Output& output, const Counts& counts);
Future<void> all_gather_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output, const Counts& counts);

/// Collective. Fills the root's `output` likewise. The other ranks' `output` is ignored: pass
/// `View()`.
void gather(const Group& group, const Input& input, const Output& output, int root);
Future<void> gather_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                          int root);

/// The same for inputs of `counts[r]` elements. Only the root's counts are read.
void gather(const Group& group, const Input& input, const Output& output, const Counts& counts,
            int root);
Future<void> gather_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                          const Counts& counts, int root);

}  // namespace cohort
