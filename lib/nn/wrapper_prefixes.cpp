#include "nn/wrapper_prefixes.hpp"

#include <string_view>
#include <unordered_map>

#include <fmt/core.h>

namespace cohort::detail::nn {
namespace {

/// Any submodule may have been wrapped, and more than once.
std::string without_wrappers(std::string_view name) {
  std::string plain;
  for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.')) {
    const std::string_view part = name.substr(0, dot + 1);
    if (part != "module." && part != "_orig_mod.") plain += part;
    name.remove_prefix(part.size());
  }
  return plain.append(name);
}

}  // namespace

std::string wrapper_prefix_hint(std::span<const std::string> missing,
                                std::span<const std::string> unexpected) {
  std::unordered_map<std::string, std::string_view> given;
  for (const std::string& name : unexpected) given.emplace(without_wrappers(name), name);
  for (const std::string& name : missing) {
    const auto found = given.find(without_wrappers(name));
    if (found == given.end()) continue;
    return fmt::format(
        "\nThe saved \"{}\" differs from the model's \"{}\" only by a wrapper's prefix: PyTorch's "
        "DistributedDataParallel adds \"module.\", and torch.compile adds \"_orig_mod.\". Save and "
        "load the model inside the wrapper, or rename the tensors.",
        found->second, name);
  }
  return {};
}

}  // namespace cohort::detail::nn
