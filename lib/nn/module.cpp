#include <cohort/nn/module.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "autograd/graph.hpp"
#include "core/array/dispatch.hpp"
#include "core/memory/relocation.hpp"
#include "nn/access.hpp"
#include "nn/wrapper_prefixes.hpp"
#include "tensor/access.hpp"
#include "tensor/shape.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::nn {
namespace {

using detail::fail;

struct NamedModule {
  std::string name;
  Module module;
};

NamedTensors without_repeats(NamedTensors tensors) {
  std::unordered_set<const detail::TensorData*> seen;
  NamedTensors distinct;
  for (NamedTensor& entry : tensors) {
    if (seen.insert(&detail::tensor::TensorAccess::data(entry.tensor)).second)
      distinct.push_back(std::move(entry));
  }
  return distinct;
}

bool can_load(const Tensor& target, const Tensor& value) {
  const bool converts = target.dtype() == value.dtype() ||
                        (is_floating(target.dtype()) && is_floating(value.dtype()));
  return converts && target.shape() == value.shape();
}

/// Everything that stands in the way of loading, a line each.
std::string load_problems(const NamedTensors& targets, const NamedTensors& values) {
  std::unordered_map<std::string_view, const Tensor*> by_name;
  for (const auto& [name, target] : targets) by_name.emplace(name, &target);
  std::string problems;
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::unordered_set<std::string_view> seen;
  std::unordered_set<const detail::TensorData*> covered;
  std::vector<detail::tensor::PendingCopy> copies;
  for (const auto& [name, value] : values) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      problems += fmt::format("\n  \"{}\" is not in the model", name);
      unexpected.push_back(name);
      continue;
    }
    const Tensor& target = *found->second;
    covered.insert(&detail::tensor::TensorAccess::data(target));
    if (!seen.insert(name).second) {
      problems += fmt::format("\n  \"{}\" is given twice", name);
    } else if (!value.defined() || !can_load(target, value)) {
      problems += fmt::format("\n  \"{}\" is {}, but the model has {}", name,
                              value.defined() ? to_string(value.layout()) : "undefined",
                              to_string(target.layout()));
    } else if (const auto overflow = detail::tensor::describe_overflow(value, target.dtype())) {
      problems += fmt::format("\n  \"{}\" {}", name, *overflow);
    } else {
      copies.push_back({name, target.view(), value});
    }
  }
  if (const auto names = detail::tensor::find_conflict(std::move(copies))) {
    problems += fmt::format(
        "\n  \"{}\" and \"{}\" are tied, but their values differ; give only one, or untie them",
        names->first, names->second);
  }
  for (const auto& [name, target] : targets) {
    if (covered.contains(&detail::tensor::TensorAccess::data(target))) continue;
    problems += fmt::format("\n  \"{}\" is missing", name);
    missing.push_back(name);
  }
  // First, since the list may be hundreds of lines long.
  return detail::nn::wrapper_prefix_hint(missing, unexpected) + problems;
}

/// Passes each tensor's values, and its gradient, through `change`. Handles to them follow, and
/// earlier views throw.
template <class Change>
void replace_values(const NamedTensors& tensors, const Change& change) {
  for (const auto& [name, tensor] : tensors) {
    if (detail::autograd::hook_of(tensor)) {
      fail<StateError>(
          "Module::to: a hook has the gradient of \"{}\"; convert the model before "
          "wrapping it in DistributedDataParallel",
          name);
    }
  }
  for (const auto& [name, tensor] : tensors) {
    // Ranks that have references to it must stop using the old elements.
    const std::shared_ptr<Storage> old = tensor.storage();
    detail::AccessGuard* const others = detail::tensor::StorageAccess::access_guard(*old);
    const std::shared_ptr<void> hold = others != nullptr ? others->lock_for_move() : nullptr;
    const Tensor values = change(Gradient{tensor}).values;
    Gradient gradient = gradient_of(tensor);
    if (gradient.defined()) gradient = change(gradient);
    detail::tensor::TensorAccess::data(tensor) = {
        values.storage(), 0, values.layout(), detail::tensor::TensorAccess::data(tensor).autograd};
    if (!old->is_borrowed())
      detail::note_replacement(detail::tensor::StorageAccess::link(*old).storage);
    if (gradient.defined()) set_gradient(tensor, std::move(gradient));
  }
}

}  // namespace

struct Module::State {
  /// Calls `visitor(state, prefix)` here and below, parents first.
  template <class Visitor>
  void visit(const Visitor& visitor, const std::string& prefix = {}) {
    visitor(*this, prefix);
    for (const auto& [name, child] : children) child.state().visit(visitor, prefix + name + '.');
  }

  /// The entries of some of the lists, here and below, under their full names.
  NamedTensors collect(std::initializer_list<NamedTensors State::*> lists) {
    NamedTensors all;
    visit([&](const State& state, const std::string& prefix) {
      for (const auto list : lists) {
        for (const auto& [name, tensor] : state.*list) all.push_back({prefix + name, tensor});
      }
    });
    return all;
  }

  /// The distinct tensors of one list, here and below. Training steps ask, so it builds no names.
  std::vector<Tensor> distinct(NamedTensors State::*list) const {
    std::vector<Tensor> all;
    gather(list, all);
    std::vector<const detail::TensorData*> addresses(all.size());
    std::ranges::transform(all, addresses.begin(), [](const Tensor& tensor) {
      return &detail::tensor::TensorAccess::data(tensor);
    });
    std::ranges::sort(addresses);
    if (std::ranges::adjacent_find(addresses) == addresses.end()) return all;
    std::unordered_set<const detail::TensorData*> seen;
    std::erase_if(all, [&](const Tensor& tensor) {
      return !seen.insert(&detail::tensor::TensorAccess::data(tensor)).second;
    });
    return all;
  }

  void gather(NamedTensors State::*list, std::vector<Tensor>& all) const {
    for (const NamedTensor& entry : this->*list) all.push_back(entry.tensor);
    for (const NamedModule& child : children) child.module.state().gather(list, all);
  }

  NamedTensors tensors() { return collect({&State::parameters, &State::buffers}); }

  template <class Entry>
  void add(std::string_view operation, std::vector<Entry>& entries, Entry entry) {
    const std::string& name = entry.name;
    if (name.empty() || name.find('.') != std::string::npos) {
      fail("{}: \"{}\" cannot be a name, which must be non-empty and have no dot", operation, name);
    }
    if (Entry* old = find(entries, name)) {
      *old = std::move(entry);
    } else if (places.contains(name)) {
      fail("{}: \"{}\" already names another kind of member; choose another name", operation, name);
    } else {
      entries.push_back(std::move(entry));
      places.emplace(entries.back().name, entries.size() - 1);
    }
  }

  template <class Entry>
  Entry* find(std::vector<Entry>& entries, std::string_view name) const {
    const auto found = places.find(name);
    if (found == places.end() || found->second >= entries.size()) return nullptr;
    Entry& entry = entries[found->second];
    return entry.name == name ? &entry : nullptr;
  }

  template <class Entry>
  Entry& lookup(std::string_view kind, std::vector<Entry>& entries, std::string_view name) const {
    if (Entry* entry = find(entries, name)) return *entry;
    std::string known;
    for (const Entry& entry : entries) known += fmt::format(" \"{}\"", entry.name);
    fail("{}: the module has no {} \"{}\"; it has{}", kind, kind, name,
         known.empty() ? " none" : known);
  }

  std::map<std::string, std::size_t, std::less<>> places;  ///< Each name's index in its list.
  NamedTensors parameters;
  NamedTensors buffers;
  std::vector<NamedModule> children;
  std::shared_ptr<detail::nn::ModuleExtension> extension;
  bool training = true;
};

Module::Module() : state_(std::make_shared<State>()) {}

Module::State& Module::state() const {
  if (!state_) fail<StateError>("the module has been moved from");
  return *state_;
}

Tensor Module::register_parameter(std::string_view name, const Tensor& parameter) const {
  detail::require_real(parameter.dtype(), "register_parameter");
  detail::autograd::Leaf& leaf = detail::autograd::leaf_state("register_parameter", parameter);
  state().add("register_parameter", state().parameters, {std::string(name), parameter});
  leaf.requires_grad = true;
  return parameter;
}

Tensor Module::register_buffer(std::string_view name, const Tensor& buffer) const {
  Tensor value = buffer.requires_grad() ? buffer.detach() : buffer;
  state().add("register_buffer", state().buffers, {std::string(name), value});
  return value;
}

void Module::add_child(std::string_view name, const Module& child) const {
  child.state().visit([&](const State& descendant, const std::string& /*prefix*/) {
    if (&descendant == &state()) {
      fail("register_module: with \"{}\", the module would contain itself", name);
    }
  });
  state().add("register_module", state().children, {std::string(name), child});
}

Tensor Module::parameter(std::string_view name) const {
  return state().lookup("parameter", state().parameters, name).tensor;
}

Tensor Module::buffer(std::string_view name) const {
  return state().lookup("buffer", state().buffers, name).tensor;
}

Module Module::child(std::string_view name) const {
  return state().lookup("child", state().children, name).module;
}

std::vector<Tensor> Module::parameters() const { return state().distinct(&State::parameters); }

NamedTensors Module::named_parameters() const {
  return without_repeats(state().collect({&State::parameters}));
}

std::vector<Tensor> Module::buffers() const { return state().distinct(&State::buffers); }

NamedTensors Module::named_buffers() const {
  return without_repeats(state().collect({&State::buffers}));
}

NamedTensors Module::state_dict() const {
  NamedTensors all = state().tensors();
  for (NamedTensor& entry : all) entry.tensor = entry.tensor.detach();
  return all;
}

void Module::load_state_dict(const NamedTensors& state) const {
  const NamedTensors targets = this->state().tensors();
  if (const std::string problems = load_problems(targets, state); !problems.empty()) {
    fail("load_state_dict: the values do not fit the model, which is unchanged:{}", problems);
  }
  // A value in the model's own memory could be overwritten before it is copied.
  std::unordered_set<const Storage*> own;
  for (const NamedTensor& target : targets) own.insert(target.tensor.storage().get());
  std::unordered_map<std::string_view, Tensor> values;
  for (const auto& [name, value] : state) {
    values.emplace(name, own.contains(value.storage().get()) ? value.clone() : value);
  }
  for (const auto& [name, target] : targets) {
    if (const auto found = values.find(name); found != values.end())
      target.copy_from(found->second);
  }
}

void Module::train() const {
  state().visit([](State& module, const std::string& /*prefix*/) { module.training = true; });
}

void Module::eval() const {
  state().visit([](State& module, const std::string& /*prefix*/) { module.training = false; });
}

bool Module::is_training() const { return state().training; }

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) set_gradient(parameter, {});
}

void Module::to(DType dtype) const {
  if (!detail::is_real(dtype))
    fail("Module::to: needs float32 or float64, not {}", to_string(dtype));
  NamedTensors changing = without_repeats(state().tensors());
  std::erase_if(changing, [dtype](const NamedTensor& entry) {
    return !is_floating(entry.tensor.dtype()) || entry.tensor.dtype() == dtype;
  });
  for (const auto& [name, tensor] : changing) {
    if (const auto overflow = detail::tensor::describe_overflow(tensor, dtype))
      fail("Module::to: \"{}\" {}", name, *overflow);
  }
  replace_values(changing, [dtype](const Gradient& old) {
    return Gradient{kernels::converted(old.values, dtype), old.rows};
  });
}

void Module::to(Device device) const {
  NamedTensors changing = without_repeats(state().tensors());
  std::erase_if(changing,
                [device](const NamedTensor& entry) { return entry.tensor.device() == device; });
  replace_values(changing,
                 [device](const Gradient& old) { return detail::autograd::moved(old, device); });
}

std::vector<Module> Module::modules() const {
  std::vector<Module> all{*this};
  for (const NamedModule& child : state().children) {
    const std::vector<Module> below = child.module.modules();
    all.insert(all.end(), below.begin(), below.end());
  }
  return all;
}

}  // namespace cohort::nn

namespace cohort::detail::nn {

std::shared_ptr<ModuleExtension>& ModuleAccess::extension(const nn::Module& module) {
  return module.state().extension;
}

}  // namespace cohort::detail::nn
