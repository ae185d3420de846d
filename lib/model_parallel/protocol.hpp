#pragma once

#include <optional>
#include <string>
#include <vector>

#include <cohort/rpc/function.hpp>

#include "core/error/namespaces.hpp"
#include "model_parallel/local_engine.hpp"

// The messages of a backward pass. The coordinator, on the rank that calls `backward`, sends all
// but the gradients, which go straight from rank to rank. docs/distributed-autograd.md has a
// diagram.

namespace cohort::detail::model_parallel {

/// A gradient on its way back along a cut edge. It may be absent.
struct EdgeGradient {
  std::uint64_t edge = 0;
  Gradient gradient{};
};

using EdgeGradients = std::vector<EdgeGradient>;

struct PassId {
  std::uint64_t context = 0;
  std::uint64_t pass = 0;
  int coordinator = 0;
};

/// A reply to the coordinator.
template <class T>
struct Report {
  T value{};
  std::optional<std::string> failure{};
};

/// Tells a rank that gradients will come for these edges of its own. It replies with the edges of
/// other ranks that will then get one from it.
constexpr rpc::Function<Report<std::vector<CutEdge>>(PassId, BackwardOptions, std::vector<CutEdge>)>
    mark_call{"cohort.autograd.mark"};

/// Brings a rank the coordinator's first gradients for it. It replies once it has finished, with
/// its last gradients for the coordinator.
constexpr rpc::Function<Report<EdgeGradients>(PassId, EdgeGradients)> run_call{
    "cohort.autograd.run"};

/// All other gradients.
constexpr rpc::Function<void(PassId, EdgeGradients)> gradient_notice{"cohort.autograd.gradients"};

constexpr rpc::Function<void(PassId)> abort_notice{"cohort.autograd.abort"};

}  // namespace cohort::detail::model_parallel
