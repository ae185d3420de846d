#include "surrogate/training/publish.hpp"

#include <cohort/comm/objects.hpp>

#include "core/error/report.hpp"
#include "surrogate/training/collective_section.hpp"
#include "surrogate/training/trainer_state.hpp"

namespace cohort::detail::surrogate {

void publish(const Group& group, int root, const TrainerState* trainer,
             const std::function<void(const Snapshot&)>& accept) {
  Snapshot snapshot;
  collective_section(group, "publish", fmt::format("root {}", root), [&] {
    comm::check_rank(channel_of(group), "publish", "root", root);
    if (group.rank() != root) return;
    if (trainer == nullptr) {
      fail("Predictor::receive: root {} is this rank, but must be one that calls Trainer::publish",
           root);
    }
    snapshot = trainer->snapshot();
  });
  broadcast_object(group, snapshot, root);
  collective_section(group, "publish", "", [&] { accept(snapshot); });
}

}  // namespace cohort::detail::surrogate
