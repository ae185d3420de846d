#include "libtorch/data_parallel/optimizer_state.hpp"

#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/serialize/archive.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include <cohort/libtorch/tensor.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::libtorch {
namespace {

using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;
using ItemKind = ArchiveItem::Kind;

/// LibTorch can turn an output archive into an input archive only through bytes.
InputArchive reopened(OutputArchive archive) {
  std::string bytes;
  archive.save_to([&](const void* data, std::size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  InputArchive input;
  input.load_from(bytes.data(), bytes.size());
  return input;
}

/// The parameter that a key such as "state.3.exp_avg" is about, or null.
const at::Tensor* parameter_for(std::string_view key, const std::vector<at::Tensor>& parameters) {
  constexpr std::string_view prefix = "state.";
  if (!key.starts_with(prefix)) return nullptr;
  std::size_t number = parameters.size();
  std::from_chars(key.data() + prefix.size(), key.data() + key.size(), number);
  return number < parameters.size() ? &parameters[number] : nullptr;
}

class ArchiveFlattener {
 public:
  explicit ArchiveFlattener(const std::vector<at::Tensor>& parameters)
      : parameters_(parameters), next_number_(parameters.size()) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto address = reinterpret_cast<std::size_t>(parameters[i].unsafeGetTensorImpl());
      numbers_.emplace(std::to_string(address), std::to_string(i));
    }
  }

  void add(const std::string& name, const std::string& path, InputArchive& archive) {
    std::map<std::string, std::string> keys;  // Sorted, since LibTorch's order is by address.
    for (const std::string& key : archive.keys()) keys[numbered(key)] = key;
    push({.name = name, .kind = ItemKind::archive, .children = std::ssize(keys)});
    for (const auto& [new_key, key] : keys) {
      const std::string below = path.empty() ? new_key : fmt::format("{}.{}", path, new_key);
      c10::IValue value;
      archive.read(key, value);
      if (value.isObject()) {
        InputArchive nested;
        archive.read(key, nested);
        add(new_key, below, nested);
      } else {
        add(new_key, below, value);
      }
    }
  }

  TorchOptimizerState state;

 private:
  void add(const std::string& name, const std::string& path, const c10::IValue& value) {
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
      push({.name = name});
    } else if (value.isBool()) {
      push({.name = name, .kind = ItemKind::boolean, .integer = value.toBool() ? 1 : 0});
    } else if (value.isInt()) {
      push({.name = name, .kind = ItemKind::integer, .integer = value.toInt()});
    } else if (value.isDouble()) {
      push({.name = name, .kind = ItemKind::real, .real = value.toDouble()});
    } else if (value.isString()) {
      push({.name = name, .kind = ItemKind::text, .text = listed(value.toStringRef())});
    } else if (value.isTuple()) {
      add_all({.name = name, .kind = ItemKind::tuple}, path, value.toTupleRef().elements());
    } else if (value.isTensorList()) {
      add_all({.name = name, .kind = ItemKind::tensor_list}, path, value.toListRef());
    } else if (value.isTensor()) {
      add_tensor(name, path, value.toTensor());
    } else {
      fail("the optimizer's '{}' is a {}, which cannot be saved; write it as tensors or numbers",
           path, value.tagKind());
    }
  }

  void add_tensor(const std::string& name, const std::string& path, const at::Tensor& tensor) {
    if (tensor.is_sparse()) {
      return add_all({.name = name,
                      .kind = ItemKind::sparse,
                      .integer = tensor.is_coalesced() ? 1 : 0,
                      .dims = tensor.sizes().vec()},
                     path, {tensor._indices(), tensor._values()});
    }
    const at::Tensor* const parameter = parameter_for(path, parameters_);
    auto place = tensor.is_cpu() ? ArchiveItem::on_host : ArchiveItem::on_gpu;
    if (parameter != nullptr && parameter->device() == tensor.device())
      place = ArchiveItem::with_parameter;
    push({.name = name,
          .kind = ItemKind::tensor,
          .integer = place,
          .text = path,
          .dims = tensor.is_non_overlapping_and_dense() ? tensor.strides().vec()
                                                        : tensor.contiguous().strides().vec()});
    state.tensors.push_back({path, libtorch::to_cohort(tensor.cpu())});
  }

  void add_all(ArchiveItem item, const std::string& path, c10::ArrayRef<c10::IValue> values) {
    item.children = std::ssize(values);
    push(std::move(item));
    for (std::size_t i = 0; i < values.size(); ++i)
      add("", fmt::format("{}.{}", path, i), values[i]);
  }

  void push(ArchiveItem item) { state.outline.push_back(std::move(item)); }

  std::string numbered(const std::string& text) const {
    const auto found = numbers_.find(text);
    return found == numbers_.end() ? text : found->second;
  }

  /// LibTorch loses the state of a parameter that is listed twice, so a repeat gets a new number.
  std::string listed(const std::string& text) {
    const bool repeats = numbers_.contains(text) && !listed_.insert(text).second;
    return repeats ? std::to_string(next_number_++) : numbered(text);
  }

  std::vector<at::Tensor> parameters_;
  std::map<std::string, std::string> numbers_;
  std::set<std::string> listed_;
  std::size_t next_number_;
};

class ArchiveBuilder {
 public:
  ArchiveBuilder(const TorchOptimizerState& state, const std::vector<at::Tensor>& parameters)
      : outline_(state.outline), parameters_(parameters) {
    for (const auto& [key, tensor] : state.tensors) tensors_[key] = tensor;
  }

  void fill(OutputArchive& archive) {
    for (std::int64_t left = outline_.at(next_++).children; left > 0; --left) {
      const ArchiveItem& child = outline_.at(next_);
      if (child.kind == ItemKind::archive) {
        OutputArchive nested(archive.compilation_unit());
        fill(nested);
        archive.write(child.name, nested);
      } else {
        archive.write(child.name, value());
      }
    }
  }

 private:
  at::Device device_of(const ArchiveItem& item) const {
    if (item.integer == ArchiveItem::on_host) return at::kCPU;
    const at::Tensor* const parameter = parameter_for(item.text, parameters_);
    if (item.integer == ArchiveItem::with_parameter && parameter != nullptr)
      return parameter->device();
    const auto on_gpu = std::ranges::find_if_not(parameters_, &at::Tensor::is_cpu);
    return on_gpu == parameters_.end() ? at::Device(at::kCPU) : on_gpu->device();
  }

  c10::IValue value() {
    const ArchiveItem& item = outline_.at(next_++);
    std::vector<c10::IValue> children;
    while (std::ssize(children) < item.children) children.push_back(value());
    switch (item.kind) {
      case ItemKind::boolean: return item.integer != 0;
      case ItemKind::integer: return item.integer;
      case ItemKind::real: return item.real;
      case ItemKind::text: return item.text;
      case ItemKind::tuple: return c10::ivalue::Tuple::create(std::move(children));
      case ItemKind::tensor: {
        const at::Tensor saved = libtorch::to_torch(tensors_.at(item.text));
        return at::empty_strided(saved.sizes(), item.dims, saved.options().device(device_of(item)))
            .copy_(saved);
      }
      case ItemKind::sparse: {
        const at::Tensor& values = children.at(1).toTensor();
        return at::sparse_coo_tensor(children[0].toTensor(), values, item.dims,
                                     values.options().layout(at::kSparse), item.integer != 0);
      }
      case ItemKind::tensor_list: {
        c10::List<at::Tensor> list;
        for (const c10::IValue& child : children)
          list.push_back(child.isNone() ? at::Tensor() : child.toTensor());
        return list;
      }
      default: return {};
    }
  }

  const std::vector<ArchiveItem>& outline_;
  const std::vector<at::Tensor>& parameters_;
  std::map<std::string, Tensor> tensors_;
  std::size_t next_ = 0;
};

}  // namespace

TorchOptimizerState state_of(const torch::optim::Optimizer& optimizer) {
  const OrdinaryTensors ordinary;
  OutputArchive output;
  optimizer.save(output);
  InputArchive input = reopened(std::move(output));
  if (input.keys().empty() && !optimizer.state().empty()) {
    fail<StateError>("{} has state, but saves none of it; override its save() and load()",
                     class_of(optimizer));
  }
  ArchiveFlattener flattener(parameters_of(optimizer));
  flattener.add("", "", input);
  return std::move(flattener.state);
}

void set_state(torch::optim::Optimizer& optimizer, const TorchOptimizerState& state,
               const std::function<bool(const at::Tensor&)>& keeps) {
  const OrdinaryTensors ordinary;
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  OutputArchive output;
  ArchiveBuilder(state, parameters).fill(output);
  InputArchive input = reopened(std::move(output));

  // Loading alone would keep the state of a parameter that had none when it was saved.
  auto before = std::move(optimizer.state());
  optimizer.state().clear();
  try {
    optimizer.load(input);
  } catch (...) {
    optimizer.state() = std::move(before);
    throw;
  }
  for (const at::Tensor& parameter : parameters) {
    if (!keeps || !keeps(parameter)) continue;
    void* const key = parameter.unsafeGetTensorImpl();
    if (const auto own = before.find(key); own == before.end()) {
      optimizer.state().erase(key);
    } else if (own->second) {
      optimizer.state()[key] = std::move(own->second);
    }
  }
}

std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups())
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  return parameters;
}

std::string class_of(const torch::optim::Optimizer& optimizer) {
  return c10::demangle(typeid(optimizer).name());
}

unsigned& step_count_of(torch::optim::LRScheduler& scheduler) {
  // `step_count_` is a scheduler's only state. It is protected, so only a derived class may name
  // it.
  struct Derived : torch::optim::LRScheduler {
    static auto member() { return &Derived::step_count_; }
  };
  return scheduler.*Derived::member();
}

}  // namespace cohort::detail::libtorch
