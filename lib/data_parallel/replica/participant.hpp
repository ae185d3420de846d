#pragma once

#include <cohort/autograd/gradient.hpp>

#include "data_parallel/replica/join_coordinator.hpp"
#include "data_parallel/replica/model_adapter.hpp"

namespace cohort::detail::data_parallel {

/// A backward pass, as a replica sees it.
struct ReplicaPass {
  bool synchronizes = true;  ///< False under `no_sync`.
  bool opens_window = true;  ///< Whether it is the first pass of its `AccumulationWindow`.
  bool joined = false;       ///< Whether this rank only serves the other ranks' pass.
};

/// One feature of data parallelism, such as joining or a check. A replica calls its participants in
/// the order in which they were attached, which must be the same on all ranks.
class ReplicaParticipant {
 public:
  explicit ReplicaParticipant(Replica& replica) noexcept : replica_(replica) {}
  ReplicaParticipant(const ReplicaParticipant&) = delete;
  ReplicaParticipant& operator=(const ReplicaParticipant&) = delete;
  virtual ~ReplicaParticipant() = default;

  // The events of a backward pass, in their order. A joined rank has only `after_reduction`.

  /// Comes before the reducer's pass, and so may request operations.
  virtual void before_pass(bool /*synchronizes*/) {}
  virtual void begin_pass(const ReplicaPass& /*pass*/) {}

  /// Offers a gradient that the buckets cannot take. Exactly one participant must take it.
  virtual bool take_gradient(const ParameterAdapter& /*parameter*/, const Gradient& /*gradient*/) {
    return false;
  }

  /// Autograd has finished, or has thrown.
  virtual void end_backward(const ReplicaPass& /*pass*/, autograd::PassEnd /*end*/) {}

  /// Fills in what the ranks compare, if the pass synchronises.
  virtual void announce_pass(Announcement& /*own*/) {}

  /// The buckets are done. Collective if the pass synchronises; otherwise `decision` is empty.
  virtual void after_reduction(const ReplicaPass& /*pass*/, const Decision& /*decision*/) {}

  // Operations, such as a pass, a step or a batch norm.

  /// This rank is about to request `operation` for the replica.
  virtual void before_request(const ReplicaOperation& /*operation*/, Announcement& /*own*/) {}

  /// Called for each operation that the ranks decide on while this replica waits in `request`, its
  /// own included.
  virtual void note_decision(const Decision& /*decision*/) {}

  /// Takes part in an operation of the other ranks, if it is one of this participant's.
  virtual bool serve(const Decision& /*decision*/) { return false; }

  // Changes to the replica.

  virtual void note_new_parameter(const ParameterAdapter& /*parameter*/) {}
  virtual void note_dropped_gradients() {}
  virtual void before_join() {}

  /// `join` has given this rank the parameters and the gradients of the rank that finished last.
  virtual void note_caught_up() {}

  /// Whether the participant depends on the present layout of the buckets.
  virtual bool needs_fixed_buckets() const { return false; }

 protected:
  Replica& replica() const noexcept { return replica_; }

 private:
  Replica& replica_;
};

}  // namespace cohort::detail::data_parallel
