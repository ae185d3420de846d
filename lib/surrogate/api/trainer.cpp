#include <cohort/surrogate/trainer.hpp>

#include <cohort/comm/broadcast.hpp>

#include "core/error/report.hpp"
#include "io/file.hpp"
#include "surrogate/model/native_model.hpp"
#include "surrogate/training/collective_section.hpp"
#include "surrogate/training/publish.hpp"
#include "surrogate/training/trainer_state.hpp"

namespace cohort::surrogate {
namespace {

using detail::comm::Name;
using detail::surrogate::SurrogateConfig;
using detail::surrogate::TrainerState;

std::string read_whole(const std::filesystem::path& path) {
  const detail::io::InputFile file(path);
  std::string contents(file.size(), '\0');
  file.read(0, contents.data(), contents.size());
  return contents;
}

std::string read_file(Name name, std::string_view what, const std::filesystem::path& path,
                      std::string (*read)(const std::filesystem::path&) = read_whole) {
  try {
    return read(path);
  } catch (const IoError& error) {
    detail::fail<IoError>("{}: {} '{}': {}", name.text, what, path.string(), error.what());
  }
}

/// `folder` is where a relative "model.file" starts.
std::unique_ptr<TrainerState> create(const Group& group, Name name,
                                     const std::function<SurrogateConfig()>& read,
                                     const std::filesystem::path& folder) {
  SurrogateConfig config;
  std::string file;
  detail::surrogate::collective_section(group, name, "", [&] {
    config = read();
    if (group.rank() == 0 && !config.file.empty()) {
      const bool is_onnx = config.description.kind == detail::surrogate::onnx_kind;
      file = read_file(name, "'model.file'", folder / config.file,
                       is_onnx ? detail::surrogate::read_onnx_file : read_whole);
    }
  });
  std::string signature = "a description";
  for (const std::string& line : config.lines) signature += "\n" + line;
  detail::comm::check_together(channel_of(group), name, signature);
  if (!config.file.empty()) {
    std::size_t size = file.size();
    broadcast(group, size, 0);
    detail::surrogate::collective_section(group, name, "", [&] { file.resize(size); });
    broadcast(group, file, 0);
  }
  return std::make_unique<TrainerState>(group, name, std::move(config), std::move(file));
}

}  // namespace

Trainer Trainer::from_json(const Group& group, std::string_view description) {
  const auto read = [&] {
    return detail::surrogate::parse_config("Trainer::from_json: the description", description);
  };
  return Trainer(create(group, "Trainer::from_json", read, {}));
}

Trainer Trainer::from_file(const Group& group, const std::filesystem::path& description) {
  const Name name = "Trainer::from_file";
  const auto read = [&] {
    return detail::surrogate::parse_config(fmt::format("{}: '{}'", name.text, description.string()),
                                           read_file(name, "the description", description));
  };
  return Trainer(create(group, name, read, description.parent_path()));
}

Trainer::Trainer(std::unique_ptr<TrainerState> state) noexcept : state_(std::move(state)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::fit_standardization(const Fields& inputs, const Fields& targets) {
  state().fit(inputs, targets);
}

double Trainer::train(const Fields& inputs, const Fields& targets) {
  return state().train("Trainer::train", inputs, targets, TrainerState::Given::targets);
}

void Trainer::train_with_gradient(const Fields& inputs, const Fields& output_gradients) {
  state().train("Trainer::train_with_gradient", inputs, output_gradients,
                TrainerState::Given::gradients);
}

double Trainer::evaluate(const Fields& inputs, const Fields& targets) {
  return state().evaluate(inputs, targets);
}

void Trainer::predict(const Fields& inputs, const MutableFields& outputs) {
  state().predict(inputs, outputs);
}

double Trainer::lr() const { return state().lr(); }

void Trainer::set_lr(double lr) { state().set_lr(lr); }

void Trainer::save(const std::filesystem::path& path) const { state().save(path); }

void Trainer::load(const std::filesystem::path& path) { state().load(path); }

void Trainer::export_onnx(const std::filesystem::path& path) const { state().export_onnx(path); }

void Trainer::publish(const Group& group, int root) const {
  detail::surrogate::publish(group, root, &state(), [](const detail::surrogate::Snapshot&) {});
}

const Description& Trainer::description() const { return state().description(); }

std::int64_t Trainer::step_count() const { return state().steps(); }

TrainerState& Trainer::state() const {
  if (!state_) detail::fail<StateError>("Trainer: it has been moved from");
  return *state_;
}

}  // namespace cohort::surrogate
