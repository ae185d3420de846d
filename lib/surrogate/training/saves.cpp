// A save is one checkpoint, with the entries "surrogate", "model" and "optimizer".
// docs/surrogates.md lists what the first holds.

#include <algorithm>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/checkpoint/reader.hpp>

#include "core/error/report.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/model/snapshot.hpp"
#include "surrogate/training/collective_section.hpp"
#include "surrogate/training/trainer_state.hpp"

namespace cohort::detail::surrogate {
namespace {

constexpr std::string_view tag = "surrogate";
constexpr std::string_view own_entry = "surrogate";
constexpr std::int64_t format_version = 1;

ConstView bytes_of_text(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), {text.size()}};
}

/// Returns a snapshot without its weights.
Snapshot unpack_entry(std::string_view operation, NamedTensors entry) {
  if (const auto version = find_tensor(entry, "version", {}).item<std::int64_t>();
      version != format_version) {
    fail<IoError>("{}: the save has version {}, but this Cohort reads version {}", operation,
                  version, format_version);
  }
  const auto text = [&](std::string_view key) {
    const auto found = std::ranges::find(entry, key, &NamedTensor::name);
    if (found == entry.end()) return std::string();
    const std::vector<std::uint8_t> bytes = found->tensor.to_vector<std::uint8_t>();
    return std::string(bytes.begin(), bytes.end());
  };
  Snapshot snapshot;
  snapshot.description = text("description");
  snapshot.file = text("file");
  snapshot.steps = find_tensor(entry, "steps", {}).item<std::int64_t>();
  snapshot.statistics = std::move(entry);
  return snapshot;
}

CheckpointInfo find_save(std::string_view operation, const std::filesystem::path& path) {
  for (const CheckpointInfo& info : list_checkpoints(path)) {
    if (info.tag == tag) return info;
  }
  std::error_code ignored;
  fail<IoError>(
      "{}: there is no surrogate in '{}'{}. Give the directory that Trainer::save was given",
      operation, path.string(), exists(path, ignored) ? "" : ", which does not exist");
}

}  // namespace

class TrainerState::SavedEntry final : public Checkpointable {
 public:
  explicit SavedEntry(TrainerState& trainer) noexcept : trainer_(trainer) {}

  void save(StateWriter& out) const override {
    out.put("version", Tensor::from(format_version));
    out.put("description", bytes_of_text(trainer_.description().json));
    if (!trainer_.file_.empty()) out.put("file", bytes_of_text(trainer_.file_));
    out.put("steps", Tensor::from(trainer_.steps_));
    if (trainer_.lr_) out.put("lr", Tensor::from(*trainer_.lr_));
    NamedTensors statistics = trainer_.scalers_.statistics();
    if (trainer_.follower_) trainer_.follower_->save(trainer_.scalers_, statistics);
    for (const auto& [key, values] : statistics) out.put(key, values);
  }

  void load(StateReader& in) override {
    constexpr std::string_view operation = "Trainer::load";
    NamedTensors entry;
    for (const std::string& key : in.keys()) entry.push_back({key, in.get(key)});
    std::optional<double> lr;
    if (std::ranges::count(entry, "lr", &NamedTensor::name) > 0) {
      lr = find_tensor(entry, "lr", {}).item<double>();
    }
    const Snapshot saved = unpack_entry(operation, std::move(entry));
    require_resumable(operation, trainer_.config_,
                      parse_config("Trainer::load: the saved description", saved.description));
    // The file holds the constants that are not trained, as well as the structure.
    if (trainer_.description().kind == onnx_kind && saved.file != trainer_.file_) {
      fail(
          "{}: the save was trained from another ONNX file than this trainer's. Name that file in "
          "'model.file'",
          operation);
    }
    Scalers scalers(trainer_.description());
    scalers.load(saved.statistics);
    auto follower = StatisticsFollower::load(scalers, saved.statistics);
    in.on_commit([&trainer = trainer_, scalers = std::move(scalers), follower = std::move(follower),
                  steps = saved.steps, lr]() mutable {
      trainer.scalers_ = std::move(scalers);
      trainer.follower_ = std::move(follower);
      trainer.steps_ = steps;
      trainer.lr_ = lr;
    });
  }

 private:
  TrainerState& trainer_;
};

Checkpointer TrainerState::checkpointer(comm::Name name, const std::filesystem::path& path) {
  comm::check_together(channel_of(group_), name, signature());
  Checkpointer checkpoints(group_, path, {.default_generator = false});
  checkpoints.add(own_entry, std::shared_ptr<Checkpointable>(std::make_shared<SavedEntry>(*this)));
  checkpoints.add("model", *replicas_);
  checkpoints.add("optimizer", *optimizer_);
  return checkpoints;
}

void TrainerState::save(const std::filesystem::path& path) {
  checkpointer("Trainer::save", path).save(tag);
}

void TrainerState::load(const std::filesystem::path& path) {
  checkpointer("Trainer::load", path).load(tag);
}

Snapshot read_snapshot(std::string_view operation, const std::filesystem::path& path) {
  for (CheckpointInfo info = find_save(operation, path);;) {
    try {
      const CheckpointReader reader(info.path);
      Snapshot snapshot = unpack_entry(operation, reader.tensors(own_entry));
      snapshot.weights = reader.tensors("model");
      return snapshot;
    } catch (const IoError&) {
      // A trainer may have replaced the save meanwhile.
      CheckpointInfo latest = find_save(operation, path);
      if (latest.sequence == info.sequence) throw;
      info = std::move(latest);
    }
  }
}

}  // namespace cohort::detail::surrogate
