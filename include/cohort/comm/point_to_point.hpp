#pragma once

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>

namespace cohort {

/// As the source of a receive, accepts a message from any rank.
inline constexpr int any_source = -1;

/// Sends an array to the receive with the same `tag`, which may be any integer. Messages with one
/// source, destination and tag arrive in order, and never wait for collectives.
///
/// As in MPI, a send may wait for its receive, so two ranks that send to each other first should
/// use `send_async`. A small send does not wait, unless the receiver has fallen far behind. If a
/// small send does not match its receive, only the receiver throws.
void send(const Group& group, const Input& data, int destination, int tag = 0);
Future<void> send_async(const Group& group, const AsyncInput& data, int destination, int tag = 0);

/// Receives an array with `data`'s dtype and shape, and returns the rank that sent it. If either
/// array is flat, only their element counts must agree. The future of `recv_async` can be
/// cancelled, and has a deadline only while somebody waits for it.
int recv(const Group& group, const Output& data, int source, int tag = 0);
Future<int> recv_async(const Group& group, const AsyncOutput& data, int source, int tag = 0);

}  // namespace cohort
