#include "data_parallel/ddp/new_parameters.hpp"

#include <algorithm>
#include <string>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {
namespace {

std::string listing(const std::vector<ParameterAdapter*>& parameters) {
  std::string text;
  for (const ParameterAdapter* each : parameters) text += fmt::format("\n'{}'", each->name());
  return text;
}

}  // namespace

std::vector<ParameterAdapter*> NewParameters::list() const {
  std::vector<ParameterAdapter*> found;
  for (ParameterAdapter* parameter : replica().model().parameters()) {
    if (!parameter->index() && parameter->is_trainable()) found.push_back(parameter);
  }
  return found;
}

void NewParameters::add_all() {
  if (list().empty()) return;
  add(replica().request({ReplicaOperation::Kind::add_parameters}), /*joined=*/false);
}

bool NewParameters::serve(const Decision& decision) {
  if (decision.operation.kind != ReplicaOperation::Kind::add_parameters) return false;
  add(decision, /*joined=*/true);
  return true;
}

void NewParameters::add(const Decision& decision, bool joined) {
  const Group& group = replica().group();
  std::vector<ParameterAdapter*> parameters = joined ? replica().model().parameters() : list();
  std::string names = listing(parameters);
  if (decision.any_joined()) {  // A rank that has joined has not unfrozen them.
    std::string theirs = names;
    broadcast_object(group, theirs, decision.first_active());
    if (joined) {
      names = theirs;
      std::erase_if(parameters, [&](ParameterAdapter* parameter) {
        return parameter->index() || theirs.find(listing({parameter})) == std::string::npos;
      });
    }
  }
  const bool is_sharded =
      std::ranges::any_of(replica().participants(), &ReplicaParticipant::needs_fixed_buckets);
  comm::check_together(
      channel_of(group), "DistributedDataParallel", "new trainable parameters" + names, [&] {
        if (listing(parameters) != names) {
          fail<StateError>(
              "DistributedDataParallel: a parameter was added after this rank had joined. Register "
              "it beforehand, frozen, and unfreeze it when it is needed");
        }
        for (ParameterAdapter* parameter : parameters) {
          parameter->refresh();
          if (!is_sharded || !parameter->needs_master_copy()) continue;
          fail<StateError>(
              "DistributedDataParallel: parameter '{}' has 16 bits or gaps, and was frozen when "
              "the ShardedOptimizer was made, so it cannot be unfrozen. Wrap it trainable, and "
              "freeze it afterwards",
              parameter->name());
        }
      });
  // New buckets would break a sharded optimizer, and lose gradients that are accumulating.
  int keeps_buckets = is_sharded || replica().reducer().window().is_open() ? 1 : 0;
  all_reduce(group, keeps_buckets, ReduceOp::max);
  replica().add_parameters(parameters,
                           keeps_buckets != 0 ? Replica::Buckets::keep : Replica::Buckets::rebuild);
  replica().refresh();
}

}  // namespace cohort::detail::data_parallel
