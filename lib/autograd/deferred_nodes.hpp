#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "core/error/namespaces.hpp"

namespace cohort::detail::autograd {

/// The nodes of a distributed pass that may start a collective and have yet to run, by their order
/// in the forward pass. Each is null until it has its gradient.
template <class Node>
using DeferredNodes = std::map<std::uint64_t, Node*, std::greater<>>;

/// Moves the nodes that need not wait for a later node to `ready`. No operation gets its gradient
/// from an earlier one, even by way of other ranks, so one that waits holds up none of the later
/// ones.
template <class Node, class Queue>
void release_latest_first(DeferredNodes<Node>& held, Queue& ready) {
  while (!held.empty() && held.begin()->second != nullptr) {
    ready.push(held.extract(held.begin()).mapped());
  }
}

}  // namespace cohort::detail::autograd
