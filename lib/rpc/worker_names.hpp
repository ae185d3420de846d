#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/rpc/worker.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// The names of an agent's workers.
class WorkerNames {
 public:
  /// Collective. An empty name stands for the default. Throws on all ranks if two have the same.
  WorkerNames(const Group& group, const std::string& own_name);

  // These throw `ArgumentError` for an unknown worker, in a message that starts with `operation`.
  const std::string& name_of(std::string_view operation, int rank) const;
  int rank_of(std::string_view operation, const rpc::Worker& worker) const;

  /// As in "rank 2", or "rank 2 (server)" if it has chosen a name.
  std::string describe(int rank) const;

 private:
  std::vector<std::string> names_;
  std::vector<int> by_name_;
};

}  // namespace cohort::detail::rpc
