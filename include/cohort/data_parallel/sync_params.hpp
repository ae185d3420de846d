#pragma once

#include <cohort/comm/broadcast.hpp>
#include <cohort/nn/module.hpp>

namespace cohort {

struct SyncOptions {
  /// Whether buffers, such as batch-norm statistics, are copied too.
  bool sync_buffers = true;
  std::size_t bucket_bytes = CoalesceOptions{}.bucket_bytes;
};

/// Collective. Overwrites the model's values with the root's. If the ranks' tensors differ in name,
/// dtype or shape, all throw `MismatchError` with the first difference, and nothing is changed.
void sync_params(const Group& group, const nn::Module& model, int root,
                 const SyncOptions& options = {});

}  // namespace cohort
