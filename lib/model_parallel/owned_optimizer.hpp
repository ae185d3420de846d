#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <cohort/model_parallel/distributed_optimizer.hpp>
#include <cohort/optim/optimizer.hpp>
#include <cohort/rpc/agent.hpp>

#include "core/error/namespaces.hpp"

// An owner's part of a `DistributedOptimizer`, and the calls that reach it.

namespace cohort::detail::model_parallel {

/// The built-in or registered algorithm whose options have this fingerprint, or null.
GroupAdder find_optimizer(std::uint64_t fingerprint);

/// One owner's part of a parameter group.
struct OwnedGroup {
  std::uint64_t group = 0;
  std::vector<rpc::RRef<Tensor>> parameters{};
  /// Their places in the whole optimizer, by which errors and saved state name them.
  std::vector<std::size_t> numbers{};
  std::vector<std::byte> options{};
};

/// All that an owner needs to make its optimizer.
struct OptimizerConfig {
  std::uint64_t kind = 0;  ///< The fingerprint of the options' type.
  std::string kind_name{};
  std::vector<OwnedGroup> groups{};
};

/// The local optimizer on one owner. Its groups never change. To add a group or load a state, the
/// caller has the owners make new optimizers, and keeps those only if all succeed, so that there is
/// never anything to undo.
struct OwnedOptimizer {
  std::unique_ptr<optim::Optimizer> local;
  /// Each parameter's reference and its place in the whole optimizer, in the order of
  /// `local->parameters()`.
  std::vector<rpc::RRef<Tensor>> references{};
  std::vector<std::size_t> numbers{};
};

}  // namespace cohort::detail::model_parallel

template <>
inline constexpr bool
    cohort::rpc::stays_with_owner<cohort::detail::model_parallel::OwnedOptimizer> = true;

namespace cohort::detail::model_parallel::optimizer_calls {

using Owned = rpc::RRef<OwnedOptimizer>;

/// Starts from the state of the second argument if that is valid, and otherwise from the third.
inline constexpr rpc::Function<Owned(OptimizerConfig, Owned, NamedTensors)> make{
    "cohort.optimizer.make"};

/// The parameters' entries, without the learning rates.
inline constexpr rpc::Function<NamedTensors(Owned)> state{"cohort.optimizer.state"};

// These use the gradients of the call's context.

/// Takes the learning rate of each of the owner's groups.
inline constexpr rpc::Function<void(Owned, std::vector<double>)> step{"cohort.optimizer.step"};

/// Takes the p of the norm.
inline constexpr rpc::Function<double(Owned, double)> norm{"cohort.optimizer.norm"};

/// Takes the norm over all owners, and its limit.
inline constexpr rpc::Function<void(Owned, double, double)> clip{"cohort.optimizer.clip"};

}  // namespace cohort::detail::model_parallel::optimizer_calls
