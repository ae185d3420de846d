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

/// The names of an agent's workers, and what else each rank knows of the others.
class WorkerNames {
 public:
  /// Collective. An empty name stands for the default. Throws on all ranks if two have the same.
  WorkerNames(const Group& group, const std::string& own_name, bool is_polled);

  /// Throws `ArgumentError` for an unknown worker, in a message that starts with `operation`.
  int rank_of(std::string_view operation, const rpc::Worker& worker) const;

  const std::string& name_of(int rank) const { return names_[rank_of("name_of", rank)]; }

  /// As in "rank 2", or "rank 2 (server)" if it has chosen a name.
  std::string describe(int rank) const;

  int size() const noexcept { return static_cast<int>(names_.size()); }
  bool is_polled(int rank) const { return polled_[rank]; }

  /// Whether every process of `other` is one of these too.
  bool includes(const WorkerNames& other) const;

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string_view, int> ranks_;
  std::vector<bool> polled_;
  std::vector<int> job_ranks_;  ///< In `MPI_COMM_WORLD`, ascending.
};

}  // namespace cohort::detail::rpc
