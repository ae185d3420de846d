// Runs a TorchScript file in a predictor, with no description.

#include <mutex>
#include <set>

#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/serialization/import.h>

#include "libtorch/prediction/arrays.hpp"
#include "libtorch/startup.hpp"

namespace cohort::detail::libtorch {
namespace {

/// Whether the value is one of the module's own tensors, or a view of one.
bool is_module_state(const torch::jit::Value* value) {
  for (;; value = value->node()->input(0)) {
    const torch::jit::Node* const node = value->node();
    if (node->kind() == c10::prim::GetAttr || node->kind() == c10::prim::Constant) return true;
    const c10::FunctionSchema* const schema = node->maybeSchema();
    if (schema == nullptr || node->inputs().empty() || schema->returns().empty() ||
        schema->returns()[0].alias_info() == nullptr) {
      return false;
    }
  }
}

/// What a script's code and weights show about how it must be called.
struct ScriptTraits {
  void add(const c10::IValue& value) {
    // A trace keeps Python's numbers as float64 scalars.
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() > 0 &&
        value.toTensor().is_floating_point()) {
      real_types.insert(value.toTensor().scalar_type());
    }
  }

  void add_code(const torch::jit::Block& block) {
    for (const torch::jit::Node* const node : block.nodes()) {
      const std::string_view kind = node->kind().toQualString();
      differentiates |= kind == "aten::grad" || kind == "aten::backward";
      has_state |= kind == "prim::SetAttr" || kind == "aten::backward";
      if (const c10::FunctionSchema* const schema = node->maybeSchema()) {
        for (std::size_t i = 0; i < std::min(schema->arguments().size(), node->inputs().size());
             ++i) {
          const c10::AliasInfo* const alias = schema->arguments()[i].alias_info();
          has_state |= alias != nullptr && alias->isWrite() && is_module_state(node->input(i));
        }
      }
      if (node->kind() == c10::prim::Constant) {
        add(torch::jit::toIValue(node->output()).value_or(c10::IValue()));
      }
      for (const torch::jit::Block* const inner : node->blocks()) add_code(*inner);
    }
  }

  std::set<c10::ScalarType> real_types;
  bool differentiates = false;
  bool has_state = false;  ///< Whether a call changes the module.
};

/// How many tensors a result of this type has, if the type tells.
std::optional<std::size_t> tensor_count(const c10::Type& type) {
  if (type.kind() == c10::TypeKind::TensorType) return 1;
  if (type.kind() != c10::TypeKind::TupleType) return {};
  std::size_t count = 0;
  for (const c10::TypePtr& part : type.containedTypes()) {
    const std::optional<std::size_t> more = tensor_count(*part);
    if (!more) return {};
    count += *more;
  }
  return count;
}

class ScriptFile final : public surrogate::LibraryModel {
 public:
  explicit ScriptFile(const std::filesystem::path& path)
      : script_(torch::jit::load(path.string(), c10::Device(c10::kCPU))) {
    if (script_.hasattr("training")) script_.eval();  // A frozen module has no such mode.
    const auto method = script_.find_method("forward");
    if (!method) fail("the TorchScript module has no method forward");
    forward_ = &method->function();
    describe_fields(forward_->getSchema());

    const std::shared_ptr<torch::jit::Graph> graph = method->graph()->copy();
    torch::jit::Inline(*graph);
    traits_.add_code(*graph->block());
    code_.emplace(graph, "forward");
    for (const c10::IValue& attribute : script_.attributes()) traits_.add(attribute);
    if (traits_.real_types.size() == 1) real_dtype = to_cohort(*traits_.real_types.begin());
  }

  void run(Arrays arrays, const Receiver& take_outputs) const override {
    reported<Error>("", [&] {
      const std::unique_lock lock = lock_state();
      // What inference mode makes can be neither differentiated nor updated in a later call.
      const c10::InferenceMode inference(!traits_.differentiates && !traits_.has_state);
      const at::AutoGradMode grad_mode(traits_.differentiates);
      Tensors leaves;
      deliver(forward(arrays, traits_.differentiates ? &leaves : nullptr), take_outputs);
    });
  }

  void differentiate(Arrays arrays, const Receiver& take_outputs, Arrays output_gradients,
                     const Receiver& take_input_gradients) const override {
    reported<Error>("", [&] {
      const std::unique_lock lock = lock_state();
      const c10::InferenceMode ordinary_tensors(false);
      const at::AutoGradMode grad_mode(true);
      Tensors leaves;
      const Tensors results = forward(arrays, &leaves);
      deliver(results, take_outputs);
      deliver(gradients_by(leaves, results, output_gradients), take_input_gradients);
    });
  }

 private:
  void describe_fields(const c10::FunctionSchema& schema) {
    for (const c10::Argument& argument : std::span(schema.arguments()).subspan(1)) {  // After self.
      if (argument.default_value()) break;
      if (!c10::TensorType::get()->isSubtypeOf(*argument.type())) {
        fail("the argument '{}' of forward is {}, but each must be a tensor or have a default",
             argument.name(), argument.type()->annotation_str());
      }
      inputs.push_back({argument.name()});
    }
    const std::size_t count = tensor_count(*schema.returns().at(0).type()).value_or(0);
    for (std::size_t i = 0; i < count; ++i) outputs.push_back({fmt::format("output{}", i)});
  }

  std::unique_lock<std::mutex> lock_state() const {
    return traits_.has_state ? std::unique_lock(state_) : std::unique_lock<std::mutex>();
  }

  /// With `leaves`, real inputs require gradients, and all inputs are put there.
  Tensors forward(Arrays arrays, Tensors* leaves) const {
    torch::jit::Stack stack;
    stack.reserve(arrays.size() + 1);
    stack.emplace_back(script_._ivalue());
    for (const ConstView& array : arrays) {
      at::Tensor input = tensor_copy(array);
      if (leaves != nullptr) {
        leaves->push_back(input.requires_grad_(input.is_floating_point()));
        input = input.clone();  // A script may not write to a leaf.
      }
      stack.emplace_back(std::move(input));
    }
    // In a call that was not inlined, the optimizer would change the arithmetic after a few runs.
    const torch::jit::GraphOptimizerEnabledGuard optimizer(false);
    // The types were checked at load, so the schema is needed only for its defaults.
    const c10::FunctionSchema& schema = forward_->getSchema();
    if (stack.size() < schema.arguments().size()) schema.checkAndNormalizeInputs(stack);
    torch::jit::InterpreterState(*code_).run(stack);
    Tensors results;
    if (!append_tensors(stack.front(), results)) {
      fail("forward returns {}, but must return tensors, alone or in a tuple, list or dict",
           stack.front().type()->annotation_str());
    }
    return results;
  }

  static Tensors gradients_by(const Tensors& leaves, const Tensors& results, Arrays seeds) {
    Tensors roots;
    Tensors given;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const at::Tensor seed = tensor_copy(seeds[i]);
      if (results[i].requires_grad()) {
        roots.push_back(results[i]);
        given.push_back(seed.reshape(results[i].sizes()).to(results[i].scalar_type()));
      } else if (results[i].is_floating_point() && seed.any().item<bool>()) {
        fail(
            "the script records no gradient for output {}. It may detach it, or call autograd.grad "
            "without create_graph. If that output is constant, pass zeros as its gradient",
            i);
      }
    }
    Tensors gradients;
    Tensors wanted;
    for (const at::Tensor& leaf : leaves) {
      gradients.push_back(leaf.new_zeros(leaf.sizes()));
      if (leaf.requires_grad()) wanted.push_back(leaf);
    }
    if (roots.empty() || wanted.empty()) return gradients;
    const Tensors found = torch::autograd::grad(roots, wanted, given, /*retain_graph=*/false,
                                                /*create_graph=*/false, /*allow_unused=*/true);
    for (std::size_t i = 0, next = 0; i < leaves.size(); ++i) {
      if (!leaves[i].requires_grad()) continue;
      if (const at::Tensor& gradient = found[next++]; gradient.defined()) gradients[i] = gradient;
    }
    return gradients;
  }

  torch::jit::Module script_;
  torch::jit::Function* forward_ = nullptr;
  /// `forward`, inlined. Its own executor would take locks and look for its plan in every call.
  std::optional<torch::jit::Code> code_;
  ScriptTraits traits_;
  mutable std::mutex state_;
};

std::unique_ptr<surrogate::LibraryModel> open_script(const std::filesystem::path& path,
                                                     std::size_t /*threads*/) {
  const c10::InferenceMode ordinary_tensors(false);
  return reported<IoError>("LibTorch cannot load this TorchScript module: ",
                           [&] { return std::make_unique<ScriptFile>(path); });
}

}  // namespace

void add_script_files() {
  surrogate::register_library(surrogate::FileFormat::torchscript, open_script);
}

}  // namespace cohort::detail::libtorch
