// The surrogate model of the kind "torchscript".

#include <map>
#include <mutex>
#include <sstream>

#include <ATen/Context.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cohort/autograd/function.hpp>
#include <cohort/autograd/grad_mode.hpp>
#include <cohort/libtorch/tensor.hpp>
#include <cohort/surrogate/model.hpp>

#include "core/error/report.hpp"
#include "libtorch/named_tensor.hpp"
#include "libtorch/script_results.hpp"
#include "libtorch/startup.hpp"
#include "surrogate/model/file_format.hpp"

namespace cohort::detail::libtorch {
namespace {

/// Seeds a device's default generator for a scope, and leaves the program's own numbers alone.
class Seeded {
 public:
  Seeded(c10::Device device, std::uint64_t seed)
      : generator_(at::globalContext().defaultGenerator(device)) {
    const std::lock_guard lock(generator_.mutex());
    outer_ = generator_.get_state();
    generator_.set_current_seed(seed);
  }
  Seeded(const Seeded&) = delete;
  Seeded& operator=(const Seeded&) = delete;
  ~Seeded() {
    const std::lock_guard lock(generator_.mutex());
    generator_.set_state(outer_);
  }

 private:
  at::Generator generator_;
  at::Tensor outer_;
};

Tensors tensors_in(const c10::IValue& result) {
  if (Tensors tensors; append_tensors(result, tensors)) return tensors;
  fail("torchscript: forward returns {}, but must return a tensor, or a tuple or list of them",
       result.type()->annotation_str());
}

Tensor packed(const at::Tensor& tensor) {
  return to_cohort(tensor.detach().to_dense().resolve_neg().contiguous(),
                   {.copy_when_saved = false});
}

/// One forward pass, until its backward. Each of `leaves` goes with an input of the recorded node.
struct Tape {
  Tensors leaves;
  Tensors outputs;
  Tensors seeds;  ///< Of the outputs that the pass has reached.

  void backward(autograd::Backward& pass) {
    const c10::InferenceMode ordinary_tensors(false);
    Tensors roots;
    Tensors given;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!seeds[i].defined() || !outputs[i].requires_grad()) continue;
      roots.push_back(outputs[i]);
      given.push_back(std::exchange(seeds[i], {}));
    }
    Tensors wanted;
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (pass.needs(i)) wanted.push_back(leaves[i]);
    }
    if (roots.empty() || wanted.empty()) return;
    const Tensors gradients = reported<Error>("torchscript: the backward pass failed: ", [&] {
      return torch::autograd::grad(roots, wanted, given, /*retain_graph=*/false,
                                   /*create_graph=*/false, /*allow_unused=*/true);
    });
    for (std::size_t i = 0, next = 0; i < leaves.size(); ++i) {
      if (!pass.needs(i)) continue;
      if (const at::Tensor& found = gradients[next++]; found.defined()) pass.give(i, packed(found));
    }
  }
};

class ScriptModel final : public surrogate::Model {
 public:
  explicit ScriptModel(const surrogate::ModelSource& source)
      : device_(to_torch(source.description.device)), dtype_(to_torch(source.description.dtype)) {
    std::istringstream file{std::string(source.file)};
    script_ = torch::jit::load(file, device_);
    script_.eval();
    check_forward(source.description.inputs.size());
    register_tensors(script_, module_);
  }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& options) override {
    std::vector<Tensor> sources = inputs;
    sources.insert(sources.end(), parameters_.begin(), parameters_.end());
    const bool records = is_grad_enabled() && std::ranges::any_of(sources, &Tensor::requires_grad);
    const c10::InferenceMode ordinary_tensors(false);
    const at::AutoGradMode grad_mode(records);

    const auto tape = std::make_shared<Tape>();
    std::vector<c10::IValue> arguments;
    for (const Tensor& input : inputs) {
      tape->leaves.push_back(to_torch(input).requires_grad_(records && input.requires_grad()));
      arguments.emplace_back(tape->leaves.back().clone());  // The script may write to it.
    }
    tape->leaves.insert(tape->leaves.end(), torch_parameters_.begin(), torch_parameters_.end());
    tape->outputs =
        reported<Error>("torchscript: forward failed: ", [&] { return run(arguments, options); });
    tape->seeds.resize(tape->outputs.size());

    // A node has one result. So each output's node leaves its gradient on the tape, and they all
    // lead to one that runs LibTorch's pass.
    const auto nothing = [] { return Tensor::zeros({}); };
    const Tensor hub = autograd::record("torchscript", nothing(), sources,
                                        [tape](autograd::Backward& pass) { tape->backward(pass); });
    std::vector<Tensor> outputs;
    outputs.reserve(tape->outputs.size());
    for (std::size_t i = 0; i < tape->outputs.size(); ++i) {
      outputs.push_back(autograd::record("torchscript", packed(tape->outputs[i]), {hub},
                                         [tape, i, nothing](autograd::Backward& pass) {
                                           tape->seeds[i] = to_torch(pass.gradient().clone());
                                           pass.give(0, nothing());
                                         }));
    }
    return outputs;
  }

 private:
  struct Buffer {
    torch::jit::Module holder;
    std::string name;
    at::Tensor memory;
  };

  void check_forward(std::size_t fields) const {
    const auto method = script_.find_method("forward");
    if (!method) fail("torchscript: the module in 'model.file' has no method forward");
    const auto& arguments = method->function().getSchema().arguments();  // The first is self.
    const auto has_default = [](const c10::Argument& it) { return it.default_value().has_value(); };
    if (fields < arguments.size() &&
        std::all_of(arguments.begin() + 1 + fields, arguments.end(), has_default)) {
      return;
    }
    fail("torchscript: the description has {} input(s), which does not fit {}", fields,
         c10::str(method->function().getSchema()));
  }

  /// Converts a module's tensors, and registers them in `ours`.
  void register_tensors(const torch::jit::Module& theirs, const nn::Module& ours) {
    // Not `Module::to`, which would convert counters too.
    for (const c10::IValue& attribute : theirs.attributes(/*recurse=*/false)) {
      if (!attribute.isTensor() || !attribute.toTensor().is_floating_point()) continue;
      const at::Tensor& tensor = attribute.toTensor();
      tensor.set_data(tensor.detach().to(dtype_).contiguous());
    }
    for (const auto& [name, parameter] : theirs.named_parameters(/*recurse=*/false)) {
      if (!parameter.is_floating_point()) {
        if (parameter.requires_grad()) {
          fail("torchscript: parameter '{}' is complex; keep it as pairs of reals", name);
        }
        ours.register_buffer(name, alias_of(name, parameter));
        continue;
      }
      const bool is_new = !aliases_.contains(parameter.unsafeGetTensorImpl());
      const Tensor alias = ours.register_parameter(name, alias_of(name, parameter));
      alias.set_requires_grad(parameter.requires_grad());
      if (!is_new) continue;
      parameters_.push_back(alias);
      torch_parameters_.push_back(parameter);
    }
    for (const auto& [name, buffer] : theirs.named_buffers(/*recurse=*/false)) {
      ours.register_buffer(name, alias_of(name, buffer));
      buffers_.push_back({theirs, name, buffer});
    }
    for (const torch::jit::Method& method : theirs.get_methods()) {
      assigns_ |= method.graph()->toString(false).find("prim::SetAttr") != std::string::npos;
    }
    for (const auto& [name, child] : theirs.named_children()) {
      register_tensors(child, ours.register_module(name, nn::Module()));
    }
  }

  /// The same for each name of a tied tensor.
  const Tensor& alias_of(const std::string& name, const at::Tensor& tensor) {
    view_of_named(tensor, "torchscript: tensor", name);
    Tensor& alias = aliases_[tensor.unsafeGetTensorImpl()];
    if (!alias.defined()) alias = to_cohort(tensor, {.copy_when_saved = false});
    return alias;
  }

  Tensors run(std::vector<c10::IValue>& arguments, const surrogate::ForwardOptions& options) {
    if (options.training != training_) script_.train(training_ = options.training);
    std::optional<Seeded> seeded;
    if (training_) seeded.emplace(device_, options.seed);
    // TorchScript's optimizer would change the arithmetic after the first calls, and so a resumed
    // run's bits.
    const torch::jit::GraphOptimizerEnabledGuard optimizer(false);
    if (!assigns_) return tensors_in(script_.forward(std::move(arguments)));

    // Cohort saves and shares a buffer's first memory, so a newly assigned value must go there. The
    // script works on copies, since the backward pass may need the old values.
    const std::lock_guard lock(assigning_);
    for (Buffer& buffer : buffers_) buffer.holder.setattr(buffer.name, buffer.memory.clone());
    Tensors outputs = tensors_in(script_.forward(std::move(arguments)));
    for (const Buffer& buffer : buffers_) {
      buffer.memory.copy_(buffer.holder.attr(buffer.name).toTensor().detach());
    }
    return outputs;
  }

  const c10::Device device_;
  const c10::ScalarType dtype_;
  torch::jit::Module script_;
  bool training_ = false;
  bool assigns_ = false;  ///< Whether the script ever assigns to an attribute.
  std::mutex assigning_;
  nn::Module module_;
  std::map<const c10::TensorImpl*, Tensor> aliases_;
  std::vector<Tensor> parameters_;  ///< Aliases of `torch_parameters_`, in the same order.
  Tensors torch_parameters_;
  std::vector<Buffer> buffers_;
};

std::unique_ptr<surrogate::Model> load_model(const surrogate::ModelSource& source) {
  if (source.file.empty()) {
    fail("torchscript: 'model.file' must name a file that torch.jit.save has written");
  }
  if (source.options != "{}") {
    fail("torchscript: 'model.options' is {}, but this kind has no options", source.options);
  }
  try {
    if (surrogate::format_of_contents(source.file) == surrogate::FileFormat::aoti_package) {
      fail<IoError>("it is an AOTInductor package, which only a predictor can run");
    }
  } catch (const IoError& error) {
    fail("torchscript: cannot load 'model.file': {}", error.what());
  }
  const c10::InferenceMode ordinary_tensors(false);
  return reported<ArgumentError>(
      "torchscript: cannot load 'model.file', which torch.jit.save must have written: ",
      [&] { return std::make_unique<ScriptModel>(source); });
}

}  // namespace

void add_torchscript() { surrogate::register_model_kind("torchscript", load_model); }

}  // namespace cohort::detail::libtorch
