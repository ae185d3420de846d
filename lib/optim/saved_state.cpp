#include "optim/saved_state.hpp"

#include <charconv>

#include "core/error/report.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::detail::optim {
namespace {

constexpr std::string_view state_prefix = "state.";
constexpr std::string_view remedy =
    "build the optimizer with the algorithm, options and parameters of the one that was saved";

}  // namespace

std::string lr_key(std::size_t group) { return fmt::format("param_groups.{}.lr", group); }

std::string state_key(std::size_t parameter, std::string_view name) {
  return fmt::format("{}{}.{}", state_prefix, parameter, name);
}

std::optional<std::size_t> parameter_in(std::string_view text) {
  const std::size_t start = text.find(state_prefix);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + state_prefix.size());
  std::size_t parameter = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), parameter).ec != std::errc()) {
    return {};
  }
  return parameter;
}

std::string with_parameter(std::string text, std::size_t parameter) {
  const std::size_t start = text.find(state_prefix) + state_prefix.size();
  text.replace(start, text.find('.', start) - start, std::to_string(parameter));
  return text;
}

SavedState::SavedState(std::string_view optimizer, const NamedTensors& state)
    : operation_(fmt::format("{}::load_state_dict", optimizer)) {
  for (const auto& [name, tensor] : state) {
    if (!tensor.defined()) fail("{}: '{}' is undefined", operation_, name);
    if (!left_.emplace(name, tensor).second) fail("{}: '{}' appears twice", operation_, name);
  }
}

Tensor SavedState::take(const std::string& name, const Shape& shape, DType dtype, Device device) {
  const auto entry = left_.extract(name);
  if (!entry) fail("{}: '{}' is missing; {}", operation_, name, remedy);
  const Tensor& saved = entry.mapped();
  const bool converts = is_floating(dtype) ? is_floating(saved.dtype()) : saved.dtype() == dtype;
  if (saved.shape() != shape || !converts) {
    fail("{}: '{}' is {}, but must be {}; {}", operation_, name, to_string(saved.layout()),
         to_string(Layout(dtype, shape)), remedy);
  }
  if (const auto overflow = tensor::describe_overflow(saved, dtype))
    fail("{}: '{}' {}", operation_, name, *overflow);
  Tensor copy = Tensor::empty(shape, dtype, device);
  copy.copy_from(saved);
  return copy;
}

void SavedState::take_entries_of(std::size_t parameter, NamedTensors& taken) {
  const std::string prefix = state_key(parameter, "");
  auto entry = left_.lower_bound(prefix);
  for (; entry != left_.end() && entry->first.starts_with(prefix); entry = left_.erase(entry)) {
    taken.push_back({entry->first, entry->second});
  }
}

void SavedState::require_all_taken() const {
  if (!left_.empty()) fail("{}: '{}' is unexpected; {}", operation_, left_.begin()->first, remedy);
}

}  // namespace cohort::detail::optim
