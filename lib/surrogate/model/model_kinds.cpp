#include "surrogate/model/model_kinds.hpp"

#include <map>
#include <mutex>

#include "core/error/report.hpp"
#include "surrogate/model/description_object.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/model/native_model.hpp"

namespace cohort {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, surrogate::ModelFactory> factories;
};

/// Never destroyed, since libraries register as they load, and may be used as they unload.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

surrogate::ModelFactory factory_of(const std::string& kind) {
  const std::lock_guard lock(registry().mutex);
  const auto& factories = registry().factories;
  if (const auto found = factories.find(kind); found != factories.end()) return found->second;
  constexpr std::string_view torchscript = "torchscript";
  if (kind == torchscript) {
    detail::fail(
        "'model.kind' is \"torchscript\", which needs Cohort's LibTorch component. Link the "
        "program with cohort::libtorch");
  }
  std::vector<std::string_view> kinds{detail::surrogate::dense_kind, detail::surrogate::onnx_kind,
                                      torchscript};
  for (const auto& entry : factories) {
    if (entry.first != torchscript) kinds.emplace_back(entry.first);
  }
  detail::fail("'model.kind' cannot be \"{}\".{}", kind,
               detail::surrogate::suggestion(kind, kinds, "kinds"));
}

}  // namespace

void surrogate::register_model_kind(const std::string& kind, ModelFactory factory) {
  if (kind.empty() || detail::surrogate::is_native_kind(kind)) {
    detail::fail("register_model_kind: a kind cannot be called '{}'", kind);
  }
  if (!factory) detail::fail("register_model_kind: the factory of '{}' is empty", kind);
  const std::lock_guard lock(registry().mutex);
  registry().factories[kind] = std::move(factory);
}

namespace detail::surrogate {

void require_model_kind(const std::string& kind) { factory_of(kind); }

std::unique_ptr<surrogate::Model> make_model(const SurrogateConfig& config, std::string_view file) {
  const std::string& kind = config.description.kind;
  if (is_native_kind(kind)) return make_native_model(config, file);
  auto model = factory_of(kind)({config.description, file, config.options});
  if (!model) fail("the factory of the model kind '{}' returned no model", kind);
  return model;
}

std::vector<Tensor> run_model(std::string_view operation, surrogate::Model& model,
                              const surrogate::Description& description,
                              const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& options) {
  std::vector<Tensor> outputs = model.forward(inputs, options);
  if (outputs.size() != description.outputs.size()) {
    fail("{}: the model gave {} outputs, but the description has {}", operation, outputs.size(),
         description.outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const surrogate::Field& field = description.outputs[i];
    const Layout wanted(description.dtype, with_samples(inputs.front().size(0), field.shape));
    const Tensor& output = outputs[i];
    if (output.dtype() != wanted.dtype() || output.shape() != wanted.shape() ||
        output.device() != description.device) {
      fail("{}: the model gave {} on {} for output '{}', but the description makes that {} on {}",
           operation, to_string(output.layout()), to_string(output.device()), field.name,
           to_string(wanted), to_string(description.device));
    }
  }
  return outputs;
}

}  // namespace detail::surrogate
}  // namespace cohort
