#include <numeric>

#include <cohort/autograd/grad_mode.hpp>
#include <cohort/model_parallel/distributed_optimizer.hpp>

#include "checkpoint/divergence.hpp"
#include "checkpoint/entries.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/parameter_matching.hpp"
#include "checkpoint/stored_checkpoint.hpp"
#include "core/error/report.hpp"
#include "model_parallel/parameter_origin.hpp"
#include "optim/saved_state.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::checkpoint {
namespace {

using Remotes = std::vector<rpc::RRef<Tensor>>;

constexpr std::string_view value_prefix = "values.";

std::string value_key(std::size_t index) { return fmt::format("{}{}", value_prefix, index); }

/// Empty for a tensor of no `RemoteModule`. If two modules use one name, each name starts with its
/// module's number, so that a model that is cut at other layers does not look reordered.
std::vector<std::string> remote_names(const Remotes& tensors) {
  std::vector<std::string> plain;
  std::vector<std::string> numbered;
  std::map<std::uint64_t, std::size_t> modules;
  std::set<std::string> seen;
  bool repeats = false;
  for (const auto& tensor : tensors) {
    plain.emplace_back();
    numbered.emplace_back();
    const auto origin = model_parallel::origin_of(tensor);
    if (!origin) continue;
    const std::size_t module = modules.try_emplace(origin->module, modules.size()).first->second;
    plain.back() = origin->name;
    numbered.back() = fmt::format("{}/{}", module, origin->name);
    repeats |= !seen.insert(origin->name).second;
  }
  return repeats ? numbered : plain;
}

void warn_if_remotes_are_alike(StateReader& in, const Remotes& tensors, bool by_name) {
  auto* const reader = dynamic_cast<EntryReader*>(&in);
  std::set<std::pair<std::string, std::string>> seen;
  for (const auto& tensor : tensors) {
    const auto origin = by_name ? model_parallel::origin_of(tensor) : std::nullopt;
    if (seen.emplace(origin ? origin->name : "", to_string(tensor.shape())).second) continue;
    if (reader == nullptr) return;
    return reader->add_warning(
        "has remote parameters of equal size that no saved names tell apart, so they are matched "
        "by their order. That is right if the program lists them as the one that saved did");
  }
}

/// For each saved tensor, the number that it has now. Names count only if all are the saved ones.
std::vector<std::size_t> match_remotes(StateReader& in, const Remotes& tensors) {
  if (in.layout(value_key(tensors.size()))) {
    fail("more remote tensors were saved than the {} that there are now", tensors.size());
  }
  std::vector<std::string> saved;
  if (in.layout(parameter_names_key))
    saved = in.get_object<std::vector<std::string>>(parameter_names_key);
  std::multimap<std::string, std::size_t> present;
  for (std::string& name : remote_names(tensors)) present.emplace(std::move(name), present.size());
  std::vector<std::size_t> numbers;
  for (const std::string& name : saved) {
    const auto match = present.lower_bound(name);
    if (match == present.end() || match->first != name) break;
    numbers.push_back(present.extract(match).mapped());
  }
  const bool by_name = present.empty();
  warn_if_remotes_are_alike(in, tensors, by_name);
  if (by_name) return numbers;
  numbers.resize(tensors.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

void save_values(StateWriter& out, const Remotes& tensors, bool optimized) {
  const NoGrad no_grad;
  out.put_object(parameter_names_key, remote_names(tensors));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor values = tensors[i].to_here().to(Device::cpu);
    // `to_here` has updated the reference with the owner's `requires_grad`.
    const bool trainable =
        detail::reference_of(tensors[i]).user_reference("save")->value().requires_grad();
    if (trainable || optimized || model_parallel::origin_of(tensors[i])) {
      put_parameter(out, value_key(i), values, trainable, nullptr);
    } else {
      out.put(value_key(i), values);
    }
  }
}

/// Returns what `match_remotes` does.
std::vector<std::size_t> load_values(StateReader& in, const Remotes& tensors) {
  std::vector<std::size_t> numbers = match_remotes(in, tensors);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const rpc::RRef<Tensor>& target = tensors[numbers[i]];
    in.on_commit([target, values = in.get(value_key(i), Layout(target.dtype(), target.shape()))] {
      target.put(values);
    });
  }
  return numbers;
}

/// The checkpoint does not say which group each parameter was in.
void require_one_rate(StateReader& in, std::size_t group_count) {
  const auto rate = [&](std::size_t group) { return in.get(optim::lr_key(group)).item<double>(); };
  for (std::size_t group = 1; group < group_count; ++group) {
    if (rate(group) == rate(0)) continue;
    fail(
        "the parameters have changed places, and their groups had different learning rates; give "
        "them to the optimizer in the order in which the job that saved did");
  }
}

void load_distributed(StateReader& in, DistributedOptimizer optimizer) {
  const std::vector<std::size_t> numbers = load_values(in, optimizer.parameters());
  if (!std::ranges::is_sorted(numbers)) require_one_rate(in, optimizer.group_count());
  NamedTensors state;
  for (const std::string& key : in.keys()) {
    if (key.starts_with(value_prefix)) continue;
    const std::size_t parameter = optim::parameter_in(key).value_or(numbers.size());
    state.push_back(
        {parameter < numbers.size() ? optim::with_parameter(key, numbers[parameter]) : key,
         in.get(key)});
  }
  // Only the owners know the algorithm's arrays, so the saved state is checked by loading it there
  // and then restoring the present state.
  const NamedTensors before = optimizer.state_dict();
  optimizer.load_state_dict(state);
  optimizer.load_state_dict(before);
  in.on_commit([optimizer, state]() mutable { optimizer.load_state_dict(state); });
}

}  // namespace

std::shared_ptr<Checkpointable> distributed_entry(const DistributedOptimizer& optimizer) {
  return make_entry(
      [optimizer](StateWriter& out) {
        save_values(out, optimizer.parameters(), /*optimized=*/true);
        for (const auto& [key, values] : optimizer.state_dict()) put_finite(out, key, values);
      },
      [optimizer](StateReader& in) { load_distributed(in, optimizer); });
}

std::shared_ptr<Checkpointable> remote_entry(const Remotes& tensors) {
  return make_entry([tensors](StateWriter& out) { save_values(out, tensors, /*optimized=*/false); },
                    [tensors](StateReader& in) { load_values(in, tensors); });
}

}  // namespace cohort::detail::checkpoint
