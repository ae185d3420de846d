#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/rpc/worker.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// The first `most` names, in quotes, for an error message.
std::string list_names(std::span<const std::string> names, std::size_t most);

/// The names of an agent's workers.
class WorkerNames {
 public:
  /// Collective. An empty name stands for the default. Throws on all ranks if two have the same.
  WorkerNames(const Group& group, const std::string& own_name);

  /// Throws `ArgumentError` for an unknown worker, in a message that starts with `operation`.
  int rank_of(std::string_view operation, const rpc::Worker& worker) const;

  const std::string& name_of(int rank) const { return names_[rank_of("name_of", rank)]; }

  /// As in "rank 2", or "rank 2 (server)" if it has chosen a name.
  std::string describe(int rank) const;

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string_view, int> ranks_;
};

}  // namespace cohort::detail::rpc
