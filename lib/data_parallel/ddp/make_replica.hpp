#pragma once

#include <memory>
#include <vector>

#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {

/// Collective. Compares the ranks' models, gives all rank 0's values, and makes a replica with the
/// participants that the options ask for. `batch_norms` are the model's `SyncBatchNorm` layers.
std::shared_ptr<Replica> make_replica(const Group& group, std::unique_ptr<ModelAdapter> model,
                                      const DataParallelOptions& options,
                                      const std::vector<nn::Module>& batch_norms = {});

}  // namespace cohort::detail::data_parallel
