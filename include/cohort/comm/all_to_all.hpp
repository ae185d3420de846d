#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/counts.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// Collective. Block j of rank i's `input` becomes block i of rank j's `output`. All blocks have
/// one size.
void all_to_all(const Group& group, const Input& input, const Output& output);
Future<void> all_to_all_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output);

/// The same with any sizes: rank i's `send_counts[j]` must equal rank j's `recv_counts[i]`.
void all_to_all(const Group& group, const Input& input, const Output& output,
                const Counts& send_counts, const Counts& recv_counts);
Future<void> all_to_all_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output, const Counts& send_counts,
                              const Counts& recv_counts);

}  // namespace cohort
