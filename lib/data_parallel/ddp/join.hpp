#pragma once

#include <cstdint>
#include <optional>

#include <cohort/optim/optimizer.hpp>

#include "data_parallel/replica/participant.hpp"

namespace cohort::detail::data_parallel {

/// Lets a rank that has run out of data serve the other ranks' passes, and catch up afterwards.
///
/// Passes that the rank has accumulated under `no_sync` count in the next reduction. But if the
/// other ranks discard their accumulated passes before that, it discards its own too.
class Join final : public ReplicaParticipant {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  /// Serves the other ranks, for every model on the group, until all have joined. If some joined
  /// early, all take the models of the rank that finished last, and this returns that rank.
  std::optional<int> join();

  void before_pass(bool /*synchronizes*/) override { count_discard(); }
  void announce_pass(Announcement& own) override;
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;
  void note_decision(const Decision& decision) override;
  bool serve(const Decision& decision) override;

 private:
  void count_discard();
  void catch_up();

  /// The lowest rank that had not joined at the latest operation. Set only once some rank has
  /// joined, since the ranks' models may then differ.
  std::optional<int> last_active_;
  bool is_behind_ = false;        ///< Whether this model was trained while some rank had joined.
  bool has_accumulated_ = false;  ///< Whether the last pass left gradients to be reduced later.
  /// How often the program has cleared accumulated gradients since the last reduction.
  std::int64_t discards_ = 0;
};

/// Collective. A joined rank holds the last mean gradient, which `root` may have cleared or edited
/// since; this gives it the root's. What a rank has accumulated but not yet reduced stays its own.
void broadcast_gradients(Replica& replica, int root);

/// Collective. Gives `optimizer` the root's rates, and its state for the models on the group.
void broadcast_optimizer(const Replica& replica, cohort::optim::Optimizer& optimizer, int root);

}  // namespace cohort::detail::data_parallel
