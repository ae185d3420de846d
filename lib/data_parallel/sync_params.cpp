#include <cohort/data_parallel/sync_params.hpp>

#include "comm/engine/collective_check.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"

namespace cohort {

void sync_params(const Group& group, const nn::Module& model, int root,
                 const SyncOptions& options) {
  std::string list;
  std::string expanded;
  std::vector<Tensor> tensors;
  const auto add = [&](const char* kind, const NamedTensors& named) {
    for (const auto& [name, tensor] : named) {
      list += fmt::format("\n{} '{}' {}{}", kind, name, to_string(tensor.layout()),
                          tensor.device() == Device::cpu ? "" : " on a GPU");
      tensors.push_back(tensor);
      if (detail::overlaps_itself(tensor.layout())) expanded = fmt::format("{} '{}'", kind, name);
    }
  };
  add("parameter", model.named_parameters());
  if (options.sync_buffers) add("buffer", model.named_buffers());
  check_together(
      group.channel(), "sync_params",
      fmt::format("{} tensors, root {}{}", tensors.size(), root, list), [&] {
        check_rank(group.channel(), "sync_params", "root", root);
        if (expanded.empty()) return;
        detail::fail(
            "sync_params: the elements of {} overlap, as after expand(); register a clone() of it",
            expanded);
      });
  broadcast_coalesced(group, tensors, root, {.bucket_bytes = options.bucket_bytes});
}

}  // namespace cohort
