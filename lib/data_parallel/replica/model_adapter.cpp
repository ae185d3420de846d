#include "data_parallel/replica/model_adapter.hpp"

#include <cohort/autograd/ops.hpp>

#include "comm/internal.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::data_parallel {

void ParameterAdapter::mark_gradient() {
  const Gradient present = gradient();
  marked_storage_ = present.defined() ? present.values.storage().get() : nullptr;
  marked_version_ = present.defined() ? marked_storage_->version() : 0;
}

std::uint64_t ParameterAdapter::writes_to(const Gradient& gradient) const {
  const Storage* const storage = gradient.values.storage().get();
  return storage == marked_storage_ ? storage->version() - marked_version_ : UINT64_MAX;
}

void broadcast_model(const Group& group, ModelAdapter& model, int root,
                     const SyncOptions& options) {
  std::string list;
  std::string expanded;
  std::vector<Tensor> tensors;
  const auto add = [&](const char* kind, const std::string& name, const Tensor& tensor) {
    list += fmt::format("\n{} '{}' {}{}", kind, name, to_string(tensor.layout()),
                        tensor.device() == Device::cpu ? "" : " on a GPU");
    tensors.push_back(tensor);
    if (overlaps_itself(tensor.layout())) expanded = fmt::format("{} '{}'", kind, name);
  };
  for (ParameterAdapter* parameter : model.parameters()) {
    parameter->refresh();
    add("parameter", parameter->name(), parameter->values());
  }
  if (options.sync_buffers) {
    for (const auto& [name, buffer] : model.named_buffers()) add("buffer", name, buffer);
  }
  comm::check_together(
      channel_of(group), "sync_params",
      fmt::format("{} tensors, root {}{}", tensors.size(), root, list), [&] {
        comm::check_rank(channel_of(group), "sync_params", "root", root);
        if (expanded.empty()) return;
        fail("sync_params: the elements of {} overlap, as after expand(); register a clone() of it",
             expanded);
      });
  broadcast_coalesced(group, tensors, root, {.bucket_bytes = options.bucket_bytes});
  for (ParameterAdapter* parameter : model.parameters()) parameter->commit_values();
}

Tensor dense_gradient(const ParameterAdapter& parameter, const Gradient& gradient) {
  return cast(to_dense(gradient, parameter.values().shape()), parameter.values().dtype());
}

}  // namespace cohort::detail::data_parallel
