#include "surrogate/model/config.hpp"

#include <algorithm>
#include <array>

#include <cohort/optim/adagrad.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/sgd.hpp>

#include "core/error/report.hpp"
#include "surrogate/model/description_object.hpp"
#include "surrogate/model/model_kinds.hpp"

namespace cohort::detail::surrogate {
namespace {

using surrogate::Field;

/// The enumerator, or the number, of the word at `key`. The first word is the default.
template <class Result>
Result choose(const DescriptionObject& object, std::string_view key,
              std::initializer_list<std::string_view> words) {
  return static_cast<Result>(object.choice(key, {words.begin(), words.size()}));
}

/// Sizes are limited because BLAS takes them as `int`.
void require_modest(const DescriptionObject& object, std::string_view key, double elements) {
  if (elements >= 0x1p31)
    fail("{} is too large: the limit is 2^31 - 1 elements", object.quoted(key));
}

std::vector<Field> read_fields(const DescriptionObject& root, std::string_view key) {
  std::vector<Field> fields;
  for (const DescriptionObject& object : root.objects(key)) {
    object.allow({"name", "shape", "standardize"});
    const std::string name = object.text("name");
    if (std::ranges::count(fields, name, &Field::name) > 0) {
      fail("{} repeats the name '{}'; give each field its own", object.quoted("name"), name);
    }
    const std::vector<std::int64_t> shape = object.extents("shape", {});
    if (shape.size() >= Dims::capacity) {
      fail("{} has {} dimensions, but the limit is {}", object.quoted("shape"), shape.size(),
           Dims::capacity - 1);
    }
    double elements = 1;
    for (const std::int64_t extent : shape) elements *= static_cast<double>(extent);
    require_modest(object, "shape", elements);
    fields.push_back({name, shape,
                      choose<surrogate::Standardize>(object, "standardize",
                                                     {"none", "element", "channel", "field"})});
  }
  return fields;
}

void read_model(const DescriptionObject& model, SurrogateConfig& config) {
  const bool names_onnx = model.has("file") && model.text("file").ends_with(".onnx");
  config.description.kind = model.text("kind", names_onnx ? onnx_kind : dense_kind);
  if (config.description.kind == dense_kind) {
    model.allow({"kind", "hidden", "activation"});
    config.hidden = model.extents("hidden", {64, 64});
    for (const std::int64_t width : config.hidden) {
      require_modest(model, "hidden", static_cast<double>(width));
    }
    constexpr std::array activations{Unary::relu, Unary::tanh, Unary::sigmoid, Unary::gelu,
                                     Unary::silu};
    config.activation = activations.at(
        choose<std::size_t>(model, "activation", {"relu", "tanh", "sigmoid", "gelu", "silu"}));
    return;
  }
  if (config.description.kind == onnx_kind) {
    model.allow({"kind", "file"});
    config.file = model.text("file");
    return;
  }
  require_model_kind(config.description.kind);
  model.allow({"kind", "file", "options"});
  if (model.has("file")) config.file = model.text("file");
  config.options = model.object("options").dump();
}

template <class Options, class Value>
using Keys = std::initializer_list<std::pair<std::string_view, Value Options::*>>;

template <class Options>
void read_options(const DescriptionObject& object, SurrogateConfig& config,
                  Keys<Options, double> numbers, Keys<Options, bool> flags) {
  std::vector<std::string_view> keys{"kind", "lr", "weight_decay"};
  for (const auto& number : numbers) keys.push_back(number.first);
  for (const auto& flag : flags) keys.push_back(flag.first);
  object.allow(keys);

  Options options;
  config.lr = options.lr = object.number("lr", options.lr);
  options.weight_decay = object.number("weight_decay", options.weight_decay);
  for (const auto& [key, member] : numbers) options.*member = object.number(key, options.*member);
  for (const auto& [key, member] : flags) options.*member = object.flag(key, options.*member);
  try {
    options.validate();
  } catch (const ArgumentError& error) {
    fail("in 'optimizer': {}", error.what());
  }
  config.make_optimizer = [options](const std::vector<Tensor>& parameters) {
    return std::make_unique<typename Options::Optimizer>(parameters, options);
  };
}

template <class Adam>
void read_adam(const DescriptionObject& object, SurrogateConfig& config) {
  read_options<Adam>(object, config,
                     {{"beta1", &Adam::beta1}, {"beta2", &Adam::beta2}, {"eps", &Adam::eps}},
                     {{"amsgrad", &Adam::amsgrad}});
}

void read_optimizer(const DescriptionObject& object, SurrogateConfig& config) {
  enum class Kind : std::uint8_t { adam, adamw, sgd, adagrad };
  using Sgd = optim::SgdOptions;
  using Adagrad = optim::AdagradOptions;
  switch (choose<Kind>(object, "kind", {"adam", "adamw", "sgd", "adagrad"})) {
    case Kind::adam: return read_adam<optim::AdamOptions>(object, config);
    case Kind::adamw: return read_adam<optim::AdamWOptions>(object, config);
    case Kind::sgd:
      return read_options<Sgd>(object, config,
                               {{"momentum", &Sgd::momentum}, {"dampening", &Sgd::dampening}},
                               {{"nesterov", &Sgd::nesterov}});
    case Kind::adagrad:
      return read_options<Adagrad>(
          object, config,
          {{"lr_decay", &Adagrad::lr_decay},
           {"initial_accumulator_value", &Adagrad::initial_accumulator_value},
           {"eps", &Adagrad::eps}},
          {});
  }
}

double read_gamma(const DescriptionObject& object, std::optional<double> fallback) {
  const double gamma = object.number("gamma", fallback);
  if (gamma > 1) fail("{} must be at most 1, not {}", object.quoted("gamma"), gamma);
  return gamma;
}

optim::Schedule read_decay(const DescriptionObject& object) {
  enum class Kind : std::uint8_t { constant, cosine, linear, step, exponential };
  const auto kind =
      choose<Kind>(object, "kind", {"constant", "cosine", "linear", "step", "exponential"});
  if (kind == Kind::constant) {
    object.allow({"kind", "warmup_steps"});
    return [](std::int64_t /*step*/) { return 1.0; };
  }
  if (kind == Kind::step) {
    object.allow({"kind", "warmup_steps", "step_size", "gamma"});
    return optim::step_lr(
        {object.integer("step_size", 1), read_gamma(object, optim::StepLrOptions{}.gamma)});
  }
  if (kind == Kind::exponential) {
    object.allow({"kind", "warmup_steps", "gamma"});
    return optim::exponential_lr(read_gamma(object, {}));
  }
  object.allow({"kind", "warmup_steps", "steps", "end_factor"});
  const std::int64_t steps = object.integer("steps", 1);
  const double end_factor = object.number("end_factor", 0);
  return kind == Kind::cosine ? optim::cosine_lr({steps, end_factor})
                              : optim::linear_lr({steps, 1, end_factor});
}

optim::Schedule read_schedule(const DescriptionObject& object) {
  optim::Schedule decay = read_decay(object);
  const std::int64_t warmup = object.integer("warmup_steps", 0, 0);
  const auto ramp = [warmup](std::int64_t step) {
    return static_cast<double>(step + 1) / static_cast<double>(warmup);
  };
  return optim::sequential_lr(ramp, warmup, std::move(decay));
}

SurrogateConfig read_config(const DescriptionObject& root) {
  root.allow({"inputs", "outputs", "model", "dtype", "device", "seed", "loss", "optimizer",
              "schedule", "max_grad_norm"});
  SurrogateConfig config;
  surrogate::Description& description = config.description;
  description.inputs = read_fields(root, "inputs");
  description.outputs = read_fields(root, "outputs");
  read_model(root.object("model"), config);
  description.dtype =
      choose<bool>(root, "dtype", {"float32", "float64"}) ? DType::float64 : DType::float32;
  for (auto* const fields : {&description.inputs, &description.outputs}) {
    for (Field& field : *fields) field.dtype = description.dtype;
  }
  description.device = choose<Device>(root, "device", {"cpu", "cuda"});
  description.seed = static_cast<std::uint64_t>(root.integer("seed", 0, 0));
  config.loss = choose<Loss>(root, "loss", {"mse", "mae", "huber"});
  read_optimizer(root.object("optimizer"), config);
  config.schedule = read_schedule(root.object("schedule"));
  if (root.has("max_grad_norm")) {
    config.max_grad_norm = root.number("max_grad_norm");
    if (config.max_grad_norm == 0) fail("'max_grad_norm' cannot be 0; leave it out not to clip");
  }
  description.json = root.dump();
  config.lines = root.lines();
  return config;
}

/// The keys that a trainer must share with a save in order to resume it.
std::vector<std::string> structure_of(const SurrogateConfig& config) {
  std::vector<std::string> lines = config.lines;
  std::erase_if(lines, [](const std::string& line) {
    const std::array prefixes{"inputs", "outputs", "model.", "optimizer.kind"};
    const auto starts = [&](const char* prefix) { return line.starts_with(prefix); };
    return std::ranges::none_of(prefixes, starts) || starts("model.file");
  });
  return lines;
}

}  // namespace

SurrogateConfig parse_config(std::string_view context, std::string_view json) {
  try {
    return read_config(DescriptionObject::parse(json));
  } catch (const ArgumentError& error) {
    fail("{}: {}", context, error.what());
  }
}

void require_resumable(std::string_view context, const SurrogateConfig& ours,
                       const SurrogateConfig& saved) {
  const std::vector<std::string> wanted = structure_of(ours);
  const std::vector<std::string> found = structure_of(saved);
  const auto [here, there] = std::ranges::mismatch(wanted, found);
  if (here == wanted.end() && there == found.end()) return;
  fail(
      "{}: the save has {} where this trainer has {}. The fields, the model and the kind of "
      "optimizer must be those that were saved",
      context, there == found.end() ? "no more" : *there, here == wanted.end() ? "no more" : *here);
}

}  // namespace cohort::detail::surrogate
