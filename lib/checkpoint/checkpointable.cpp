#include <cohort/checkpoint/checkpointable.hpp>

#include <set>

#include "checkpoint/context.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "nn/wrapper_prefixes.hpp"
#include "tensor/value_checks.hpp"

namespace cohort {
namespace {

using detail::fail;

/// Equal for the names of a tied tensor.
std::pair<const void*, std::string> elements_of(const Tensor& tensor) {
  return {tensor.view().data(), to_string(tensor.layout()) + to_string(tensor.layout().strides())};
}

/// Why what was saved cannot stand for `expected`, if it cannot.
std::optional<std::string> describe_mismatch(std::string_view key,
                                             const std::optional<Layout>& saved,
                                             const Layout& expected) {
  const std::string subject = detail::checkpoint::subject_of(key);
  if (!saved) return subject + " was not saved";
  const bool converts = saved->dtype() == expected.dtype() ||
                        (is_floating(saved->dtype()) && is_floating(expected.dtype()));
  if (converts && saved->shape() == expected.shape()) return {};
  return fmt::format("{} was saved as {}, but is {} now", subject, to_string(*saved),
                     to_string(expected));
}

}  // namespace

void StateWriter::put(std::string_view key, const ConstView& values) {
  put(key, Tensor::wrap(
               View(const_cast<void*>(values.data()), values, values.device(), values.stream())));
}

void StateReader::require(std::string_view key, const Layout& expected) {
  const auto problem = describe_mismatch(key, layout(key), expected);
  if (!problem) return;
  const std::vector missing{std::string(key)};
  fail("{}{}", *problem, layout(key) ? "" : detail::nn::wrapper_prefix_hint(missing, keys()));
}

Tensor StateReader::get(std::string_view key, const Layout& expected) {
  require(key, expected);
  Tensor values = get(key);
  if (const auto overflow = detail::tensor::describe_overflow(values, expected.dtype()))
    fail("{} {}", detail::checkpoint::subject_of(key), *overflow);
  return values;
}

void StateReader::restore(std::string_view key, const View& target) {
  if (detail::overlaps_itself(target)) fail("the elements to restore overlap one another");
  const Tensor values = get(key, target);
  note_restored(key, target, values);
  on_commit([target, values] { detail::gpu::copy(target, values.view()); });
}

void StateReader::restore(const NamedTensors& targets) {
  constexpr std::size_t most_shown = 10;
  const std::vector<std::string> saved = keys();
  std::set<std::string> unclaimed(saved.begin(), saved.end());
  std::set<std::pair<const void*, std::string>> covered;
  for (const auto& [name, target] : targets) {
    if (layout(name)) covered.insert(elements_of(target));
  }
  std::vector<std::string> problems;
  std::vector<std::string> missing;
  for (const auto& [name, target] : targets) {
    if (!layout(name) && covered.contains(elements_of(target))) continue;
    unclaimed.erase(name);
    if (!layout(name)) missing.push_back(name);
    if (detail::overlaps_itself(target.layout())) {
      fail("the elements of '{}' overlap one another, so it cannot be restored", name);
    }
    if (auto problem = describe_mismatch(name, layout(name), target.layout()))
      problems.push_back(*problem);
  }
  for (const std::string& name : unclaimed) {
    problems.push_back(fmt::format("'{}' was saved, but is not there now", name));
  }
  if (!problems.empty()) {
    std::string list;
    for (std::size_t i = 0; i < std::min(problems.size(), most_shown); ++i)
      list += "\n  " + problems[i];
    if (problems.size() > most_shown)
      list += fmt::format("\n  and {} more", problems.size() - most_shown);
    list += detail::nn::wrapper_prefix_hint(
        missing, std::vector<std::string>(unclaimed.begin(), unclaimed.end()));
    fail(
        "what was saved does not fit; build the state as the job that saved it did:{}\n"
        "To load only a part in C++, as for a model with a new head, name the entry in "
        "LoadOptions::skip, and take the arrays that fit from CheckpointReader::tensors",
        list);
  }
  for (const NamedTensor& entry : targets) {
    if (!layout(entry.name)) continue;
    const Tensor values = get(entry.name, entry.tensor.layout());
    note_restored(entry.name, entry.tensor.view(), values);
    on_commit([target = entry.tensor, values] { target.copy_from(values); });
  }
}

std::span<const std::byte> StateReader::get_bytes(std::string_view key) {
  bytes_ = get(key);
  if (bytes_.dtype() != DType::uint8 || bytes_.ndim() != 1) {
    fail<DecodeError>("an array of {} was saved, and not an object", to_string(bytes_.layout()));
  }
  return {static_cast<const std::byte*>(bytes_.view().data()), bytes_.layout().nbytes()};
}

}  // namespace cohort
