#pragma once

#include <cstddef>
#include <map>

#include "data_parallel/replica/participant.hpp"

// Gradients that are reduced one by one after the buckets, without overlap, hook or sharding.

namespace cohort::detail::data_parallel {

/// Averages the gradients that have no slot in the buckets: sparse ones, those on another device,
/// and those unfrozen while the buckets could not change. Sparse ones travel as their touched rows,
/// so the cost does not depend on a table's size. Passes accumulate as in `AccumulationWindow`.
class UnbucketedGradients final : public ReplicaParticipant {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  void begin_pass(const ReplicaPass& pass) override;
  bool take_gradient(const ParameterAdapter& parameter, const Gradient& gradient) override;
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;
  void note_new_parameter(const ParameterAdapter& parameter) override;

 private:
  struct Accumulator {
    Gradient before_window;  ///< The gradient from before the accumulation window.
    Gradient submitted;      ///< In this pass.
  };

  std::map<std::size_t, Accumulator> accumulators_;  ///< By the parameters' `index`.
};

/// What nested backward passes add to parameters that already have a gradient from this pass, as
/// when a shared layer is recomputed. The reduction of their buckets may have begun.
class RepeatedGradients final : public ReplicaParticipant {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  bool take_gradient(const ParameterAdapter& parameter, const Gradient& gradient) override;
  void announce_pass(Announcement& own) override { own.has_repeated_gradients = !sums_.empty(); }
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;
  void note_dropped_gradients() override { sums_.clear(); }

 private:
  void reduce();

  std::map<std::size_t, Tensor> sums_;  ///< By the parameters' `slot`.
};

}  // namespace cohort::detail::data_parallel
