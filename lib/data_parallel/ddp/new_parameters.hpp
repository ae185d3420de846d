#pragma once

#include <vector>

#include "data_parallel/replica/participant.hpp"

namespace cohort::detail::data_parallel {

/// Adds parameters to the replica that the program has unfrozen or registered since it was made.
class NewParameters final : public ReplicaParticipant {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  /// The trainable parameters that the replica does not reduce yet.
  std::vector<ParameterAdapter*> list() const;

  /// Adds those of `list`. Collective if there are any.
  void add_all();

  void before_pass(bool /*synchronizes*/) override { add_all(); }
  bool serve(const Decision& decision) override;

 private:
  void add(const Decision& decision, bool joined);
};

}  // namespace cohort::detail::data_parallel
