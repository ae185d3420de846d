#include "data_parallel/drift.hpp"

#include <array>
#include <bit>
#include <cstring>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>

#include "core/hash.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

/// What `compare` checks of each parameter, in the order of `facts_of`.
constexpr std::array subjects{"",
                              "the choice of optimizer for ",
                              "the learning rate of ",
                              "an option of the optimizer of ",
                              "the optimizer's state for ",
                              "the gradient of "};

/// Adds the element that `draw` picks.
void add_sample(Hash& hash, const Tensor& tensor, std::uint64_t draw) {
  if (tensor.device() != Device::cpu || tensor.numel() == 0) return;
  const ConstView view = tensor.view();
  const std::uint64_t index = view.is_contiguous() ? draw % view.numel() : 0;
  const std::size_t width = size_of(view.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(view.data()) + index * width, width);
  hash.add(bits);
}

std::uint64_t hash_all(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  Hash hash;
  for (const double value : tensor.to_vector<double>())
    hash.add(std::bit_cast<std::uint64_t>(value));
  return hash.value();
}

/// Adds every element. Steps that clip come here, so independent lanes hide the hash's latency.
void add_edited(Hash& hash, const Tensor& tensor) {
  if (tensor.device() != Device::cpu) return;
  const ConstView view = tensor.view();
  if (!view.is_contiguous()) {
    hash.add(hash_all(tensor));
    return;
  }
  std::array<Hash, 8> lanes;
  std::array<std::uint64_t, lanes.size()> words{};
  const auto* const bytes = static_cast<const std::byte*>(view.data());
  const auto add_words = [&](std::size_t offset, std::size_t length) {
    std::memcpy(words.data(), bytes + offset, length);
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane].add(words[lane]);
  };
  const std::size_t size = view.nbytes();
  std::size_t offset = 0;
  for (; offset + sizeof(words) <= size; offset += sizeof(words)) add_words(offset, sizeof(words));
  if (offset < size) add_words(offset, size - offset);
  for (const Hash& lane : lanes) hash.add(lane.value());
}

std::array<std::uint64_t, subjects.size()> facts_of(const Tensor& parameter,
                                                    const PlannedUpdate* update) {
  if (update == nullptr) return {hash_all(parameter)};
  return {hash_all(parameter),
          1,
          std::bit_cast<std::uint64_t>(update->lr),
          update->options,
          static_cast<std::uint64_t>(update->steps),
          hash_of(hash_all(update->gradient->values), hash_all(update->gradient->rows))};
}

std::int64_t non_negative(const Hash& hash) { return static_cast<std::int64_t>(hash.value() >> 1); }

}  // namespace

void DriftWatch::Watched::mark_gradient(const Gradient& gradient) {
  gradient_storage = gradient.defined() ? gradient.values.storage().get() : nullptr;
  gradient_version = gradient.defined() ? gradient_storage->version() : 0;
  scalings = 0;
}

std::uint64_t DriftWatch::Watched::writes_to(const Gradient& gradient) const {
  const Storage* const storage = gradient.values.storage().get();
  return storage == gradient_storage ? storage->version() - gradient_version : UINT64_MAX;
}

std::size_t DriftWatch::add(const NamedTensor& parameter) {
  watched_.push_back({parameter, parameter.tensor.storage()->version()});
  return watched_.size() - 1;
}

void DriftWatch::mark_gradients() {
  for (Watched& watched : watched_) watched.mark_gradient(gradient_of(watched.parameter.tensor));
}

void DriftWatch::mark_all() {
  late_.reset();
  mark_gradients();
  for (Watched& watched : watched_) watched.version = watched.parameter.tensor.storage()->version();
}

void DriftWatch::note_scaling(std::size_t parameter, std::uint64_t how) {
  watched_[parameter].scalings = hash_of(watched_[parameter].scalings, how);
}

bool DriftWatch::gradients_are_zeroed() const {
  const auto every_gradient = [&](const auto& test) {
    return std::ranges::all_of(watched_, [&](const Watched& watched) {
      const Gradient gradient = gradient_of(watched.parameter.tensor);
      return !gradient.defined() || test(watched, gradient);
    });
  };
  const auto written = [](const Watched& watched, const Gradient& gradient) {
    return watched.writes_to(gradient) > 0;
  };
  const auto zero = [](const Watched& /*watched*/, const Gradient& gradient) {
    return std::ranges::all_of(gradient.values.to_vector<double>(),
                               [](double value) { return value == 0; });
  };
  return every_gradient(written) && every_gradient(zero);
}

std::int64_t DriftWatch::sample_parameters(std::uint64_t round) const {
  Hash hash;
  const std::uint64_t draw = hash_of(round);
  for (const Watched& watched : watched_) add_sample(hash, watched.parameter.tensor, draw);
  return non_negative(hash);
}

std::int64_t DriftWatch::late_sample() const { return late_ ? late_->hash().value_or(-1) : -1; }

void DriftWatch::renew_late_sample(bool all_have_it, std::uint64_t round) {
  if (late_ && !all_have_it) return;
  std::vector<Tensor> on_gpu;
  for (const Watched& watched : watched_) {
    const Tensor& parameter = watched.parameter.tensor;
    if (parameter.device() != Device::cpu && parameter.numel() > 0) on_gpu.push_back(parameter);
  }
  if (!on_gpu.empty()) late_.emplace(on_gpu, hash_of(round));
}

std::int64_t DriftWatch::fingerprint(Updates updates) const {
  Hash hash;
  for (const PlannedUpdate& update : updates) {
    const Watched& watched = watched_[update.parameter];
    const Tensor& parameter = watched.parameter.tensor;
    const std::uint64_t edits = parameter.storage()->version() - watched.version;
    hash.add(update.parameter, edits, std::bit_cast<std::uint64_t>(update.lr), update.options,
             update.steps, update.gradient->defined());
    if (edits != 0) add_edited(hash, parameter);
    if (!update.gradient->defined()) continue;
    const std::uint64_t gradient_edits = watched.writes_to(*update.gradient);
    hash.add(gradient_edits, watched.scalings);
    if (gradient_edits != 0) add_edited(hash, update.gradient->values);
  }
  return non_negative(hash);
}

void DriftWatch::expect(Updates updates) {
  for (const PlannedUpdate& update : updates) {
    Watched& watched = watched_[update.parameter];
    watched.version =
        watched.parameter.tensor.storage()->version() + (update.gradient->defined() ? 1 : 0);
  }
}

void DriftWatch::compare(const Group& group, Updates updates, int reference, bool active) const {
  std::vector<const PlannedUpdate*> update_of(watched_.size());
  for (const PlannedUpdate& update : updates) update_of[update.parameter] = &update;
  std::vector<std::uint64_t> own;
  for (std::size_t i = 0; i < watched_.size(); ++i)
    std::ranges::copy(facts_of(watched_[i].parameter.tensor, update_of[i]),
                      std::back_inserter(own));
  std::vector<std::uint64_t> expected = own;
  broadcast(group, expected, reference);
  const auto first =
      active ? std::ranges::mismatch(own, expected).in1 - own.begin() : std::ssize(own);
  std::int64_t place = first * group.size() + group.rank();
  all_reduce(group, place, ReduceOp::min);
  const auto fact = static_cast<std::size_t>(place / group.size());
  if (fact == own.size()) return;
  fail<MismatchError>(
      "DistributedDataParallel: the ranks {} apart: {}'{}' differs between ranks {} and {}. All "
      "ranks must change parameters, gradients and options alike, and pass every optimizer and "
      "scheduler to join(){}",
      fact % subjects.size() == 0 ? "have drifted" : "would drift",
      subjects[fact % subjects.size()], watched_[fact / subjects.size()].parameter.name, reference,
      place % group.size(),
      fact % subjects.size() == 0 ? ". sync_params() makes the models equal again" : "");
}

}  // namespace cohort::detail
