#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/rpc/references/reference.hpp>

// All that the coordinator of a distributed backward pass knows of the graph on each rank.

namespace cohort::detail::model_parallel {

class ContextState;

/// Where a tensor crossed from one rank to another, as its receiver knows it.
struct CutEdge {
  std::uint64_t id = 0;  ///< Unique in the agent.
  int sender = 0;
  /// For a one-sided read, of which the sender knows nothing: what was read.
  std::optional<Reference> source{};
  /// Set if the gradient is of this part of the source only, and the owner puts it in its place.
  std::optional<cohort::rpc::Part> part{};
};

/// How a tensor that keeps its history came to this rank.
struct Origin {
  std::weak_ptr<ContextState> context;
  CutEdge edge;
  std::uint64_t arrival = 0;  ///< Greater than the id of any edge that this rank had made by then.

  bool is_in(const ContextState& state) const { return context.lock().get() == &state; }

  /// Throws `StateError`, for a pass in another context that reaches the tensor.
  [[noreturn]] void refuse(const std::string& tensor) const;
};

/// Where a rank's part of a pass runs.
enum class ExecutionSite : std::uint8_t { caller, handlers };

/// Throws `StateError`, for a pass in handlers that reaches a data-parallel parameter.
[[noreturn]] void refuse_replica_in_handlers(const std::string& parameter);

class LocalEngine;

/// An engine's own handle to a tensor's history, from which a pass can start. No operation joins
/// the graphs of two engines, so all that one pass reaches are of one kind.
class GraphHandle {
 public:
  virtual ~GraphHandle() = default;

  /// A pass over graphs of this kind. It leaves the gradients of leaves in `context`, which must
  /// outlive it.
  virtual std::unique_ptr<LocalEngine> new_engine(ContextState& context,
                                                  const BackwardOptions& options,
                                                  ExecutionSite site) const = 0;
};

using History = std::shared_ptr<const GraphHandle>;

/// One backward pass over one rank's graph, for one thread at a time.
class LocalEngine {
 public:
  using Sink = std::function<void(const CutEdge& edge, Gradient gradient)>;

  virtual ~LocalEngine() = default;

  /// Adds roots that will each get a seed, and returns the cut edges that no earlier root depends
  /// on.
  virtual std::vector<CutEdge> reachable(std::span<const History> roots) = 0;

  /// Gives one root, counted from 0, its gradient `seed`, which may be absent or in host memory.
  /// Then runs every node that has all its gradients. All roots are added first. Over the pass,
  /// `sink` gets each cut edge once. The bits of each sum depend on the order of the roots, never
  /// on the order of these calls.
  virtual void run(std::size_t root_index, Gradient seed, const Sink& sink) = 0;

  /// Ends the pass, and throws `error` if there is one.
  virtual void finish(std::exception_ptr error) = 0;
};

}  // namespace cohort::detail::model_parallel
