#pragma once

#include <functional>

#include <cohort/comm/group.hpp>

#include "surrogate/model/snapshot.hpp"

namespace cohort::detail::surrogate {

class TrainerState;

/// Collective. Passes the root trainer's snapshot to `accept`, and throws on all ranks if that
/// throws on any. `trainer` is null on the ranks that only predict.
void publish(const Group& group, int root, const TrainerState* trainer,
             const std::function<void(const Snapshot&)>& accept);

}  // namespace cohort::detail::surrogate
