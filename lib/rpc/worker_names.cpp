#include "rpc/worker_names.hpp"

#include <algorithm>
#include <numeric>

#include <cohort/comm/objects.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::rpc {
namespace {

std::string default_name(int rank) { return "worker" + std::to_string(rank); }

}  // namespace

WorkerNames::WorkerNames(const Group& group, const std::string& own_name)
    : names_(all_gather_object(group, own_name.empty() ? default_name(group.rank()) : own_name)),
      by_name_(names_.size()) {
  std::iota(by_name_.begin(), by_name_.end(), 0);
  const auto name = [this](int rank) -> std::string_view { return names_[rank]; };
  std::ranges::stable_sort(by_name_, {}, name);
  const auto duplicate = std::ranges::adjacent_find(by_name_, {}, name);
  if (duplicate != by_name_.end()) {
    fail("Agent: ranks {} and {} are both called \"{}\"; give each worker its own name",
         duplicate[0], duplicate[1], name(*duplicate));
  }
}

const std::string& WorkerNames::name_of(std::string_view operation, int rank) const {
  return names_[rank_of(operation, rank)];
}

int WorkerNames::rank_of(std::string_view operation, const rpc::Worker& worker) const {
  const std::optional<std::string_view>& wanted = worker.name();
  if (!wanted) {
    if (worker.rank() >= 0 && worker.rank() < std::ssize(names_)) return worker.rank();
    fail("{}: there is no rank {} in the agent's group of {}", operation, worker.rank(),
         names_.size());
  }
  const auto name = [this](int rank) -> std::string_view { return names_[rank]; };
  const auto place = std::ranges::lower_bound(by_name_, *wanted, {}, name);
  if (place != by_name_.end() && name(*place) == *wanted) return *place;
  std::string known;
  for (std::size_t rank = 0; rank < std::min<std::size_t>(names_.size(), 8); ++rank) {
    known += fmt::format("{}\"{}\"", rank == 0 ? "" : ", ", names_[rank]);
  }
  fail("{}: no worker is called \"{}\"; the names are {}{}", operation, *wanted, known,
       names_.size() > 8 ? " and more" : "");
}

std::string WorkerNames::describe(int rank) const {
  if (names_[rank] == default_name(rank)) return fmt::format("rank {}", rank);
  return fmt::format("rank {} ({})", rank, names_[rank]);
}

}  // namespace cohort::detail::rpc
