#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "core/memory/arena.hpp"
#include "model_parallel/protocol.hpp"

namespace cohort::detail::model_parallel {

class ContextState;

/// One rank's part of a backward pass: its engine, the edges that await gradients, and the
/// gradients on their way in and out. All but `receive` is for one thread at a time.
class LocalPass {
 public:
  /// `context` must outlive it.
  LocalPass(ContextState& context, const PassId& id, const BackwardOptions& options,
            ExecutionSite site);
  virtual ~LocalPass() = default;

  /// Takes gradients for marked edges, from any thread.
  virtual void receive(EdgeGradients gradients);

  /// Marks what this rank's `edges` depend on here, and returns the new edges to other ranks.
  std::vector<CutEdge> mark(std::vector<CutEdge> edges);

 protected:
  /// Marks what a root depends on here, as `mark` does, and queues its seed.
  std::vector<CutEdge> add_root(History root, Gradient seed);

  bool has_work() const noexcept { return has_work_; }

  /// Runs until there is no gradient to go on with.
  void work();

  /// Whether every marked edge has had its gradient run.
  bool is_complete() const noexcept { return awaited_.empty(); }

  /// The gradients for a rank that have not been sent.
  EdgeGradients take_outgoing(int rank);

  /// Sends all outgoing gradients, to every rank.
  void send_outgoing();

  /// Ends this rank's part, and throws `error` if there is one.
  void finish(std::exception_ptr error);

  ContextState& context_;
  const PassId id_;
  const BackwardOptions options_;

 private:
  /// Notes that this edge's gradient is the seed of the next root that `reachable` is given.
  void await(std::uint64_t edge) { awaited_.emplace(edge, root_count_++); }

  std::vector<CutEdge> reachable(std::span<const History> roots);
  History find_history(const CutEdge& edge) const;
  std::optional<EdgeGradient> next_incoming();

  /// Called between two gradients, once enough has gathered for other ranks to be worth a message.
  virtual void flush_outgoing() { send_outgoing(); }

  const ExecutionSite site_;
  std::unique_ptr<LocalEngine> engine_;  ///< Of the first root's kind.
  std::size_t root_count_ = 0;
  Arena<512> arena_;
  std::pmr::map<std::uint64_t, std::size_t> awaited_{arena_.get()};  ///< Root indices, by edge.
  std::map<int, EdgeGradients> outgoing_;
  std::size_t outgoing_bytes_ = 0;

  std::mutex mutex_;
  EdgeGradients incoming_;
  std::size_t next_incoming_ = 0;  ///< Those before it have been taken.
  std::atomic<bool> has_work_ = false;
};

}  // namespace cohort::detail::model_parallel
