#include "data_parallel/drift.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/optim/clip.hpp>

#include "core/error/report.hpp"
#include "core/os/hash.hpp"

namespace cohort::detail {
namespace {

/// What `compare` checks of each parameter, in the order of `facts_of`.
constexpr std::array subjects{"",
                              "the choice of optimizer for ",
                              "the learning rate of ",
                              "an option of the optimizer of ",
                              "the optimizer's state for ",
                              "the gradient of "};

std::uint64_t hash_all(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  Hash hash;
  for (const double value : tensor.to_vector<double>())
    hash.add(std::bit_cast<std::uint64_t>(value));
  return hash.value();
}

/// Steps that clip come here, so independent lanes hide the hash's latency.
void add_bytes(Hash& hash, const ConstView& view, std::size_t begin, std::size_t end) {
  std::array<Hash, 8> lanes;
  std::array<std::uint64_t, lanes.size()> words{};
  const auto* const bytes = static_cast<const std::byte*>(view.data());
  const auto add_words = [&](std::size_t offset, std::size_t length) {
    std::memcpy(words.data(), bytes + offset, length);
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane].add(words[lane]);
  };
  std::size_t offset = begin;
  for (; offset + sizeof(words) <= end; offset += sizeof(words)) add_words(offset, sizeof(words));
  if (offset < end) add_words(offset, end - offset);
  for (const Hash& lane : lanes) hash.add(lane.value());
}

/// Adds every element.
void add_edited(Hash& hash, const Tensor& tensor) {
  if (tensor.device() != Device::cpu) return;
  const ConstView view = tensor.view();
  if (view.is_contiguous()) return add_bytes(hash, view, 0, view.nbytes());
  hash.add(hash_all(tensor));
}

void add_rows(Hash& hash, const Tensor& tensor, const Tensor& rows) {
  const ConstView view = tensor.view();
  if (!view.is_contiguous()) return add_edited(hash, tensor);
  const auto count = static_cast<std::size_t>(tensor.size(0));
  const std::size_t width = view.nbytes() / count;
  for (const std::size_t row : rows.to_vector<std::size_t>()) {
    if (row < count) add_bytes(hash, view, row * width, (row + 1) * width);
  }
}

/// The parts take turns, and all of a parameter of up to 4 MiB has had one in 64 rounds.
std::uint64_t hash_part(const Tensor& tensor, std::uint64_t round) {
  const ConstView view = tensor.view();
  const std::size_t size = view.is_contiguous() ? view.nbytes() : size_of(view.dtype());
  const std::size_t length = std::clamp<std::size_t>((size + 63) / 64, 64, 64 << 10);
  const std::size_t begin = round % ((size + length - 1) / length) * length;
  Hash hash;
  add_bytes(hash, view, begin, std::min(size, begin + length));
  return hash.value();
}

bool has_elements_on(Device device, const Tensor& tensor) {
  return tensor.device() == device && tensor.numel() > 0;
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

bool DriftWatch::Watched::has_unchecked_writes() const {
  return parameter.tensor.storage()->version() != checked_version;
}

std::size_t DriftWatch::add(const NamedTensor& parameter) {
  const std::uint64_t version = parameter.tensor.storage()->version();
  watched_.push_back({.parameter = parameter, .version = version, .checked_version = version});
  return watched_.size() - 1;
}

void DriftWatch::mark_gradients() {
  for (Watched& watched : watched_) watched.mark_gradient(gradient_of(watched.parameter.tensor));
}

void DriftWatch::mark_all() {
  late_.reset();
  trust_parameters();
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

void DriftWatch::trust_parameters() {
  for (Watched& watched : watched_)
    watched.checked_version = watched.parameter.tensor.storage()->version();
}

// The wait for it comes at the end of the pass, when the GPU has all of the pass's work to do.
void DriftWatch::start_checksum() {
  checksum_.reset();
  std::vector<Gradient> written;
  for (const Watched& watched : watched_) {
    if (has_elements_on(Device::cuda, watched.parameter.tensor) && watched.has_unchecked_writes())
      written.push_back({watched.parameter.tensor.detach()});
  }
  if (!written.empty()) checksum_.emplace(std::array{optim::grad_norm(written).tensor()}, 0);
}

std::int64_t DriftWatch::sample_parameters(std::uint64_t round) const {
  Hash hash;
  for (const Watched& watched : watched_) {
    const Tensor& parameter = watched.parameter.tensor;
    if (!has_elements_on(Device::cpu, parameter)) continue;
    const std::uint64_t part = hash_part(parameter, round);
    hash.add(part);
    if (!watched.had_gradient || !watched.has_unchecked_writes()) continue;
    // A part that has changed tells this rank from one without a step. Any other says nothing.
    if (watched.gradient_rows.defined()) {
      add_rows(hash, parameter, watched.gradient_rows);
    } else if (part == watched.next_part.value_or(part)) {
      add_edited(hash, parameter);
    }
  }
  if (checksum_) hash.add(checksum_->await_hash());
  return non_negative(hash);
}

void DriftWatch::prepare_sample(std::uint64_t round) {
  for (Watched& watched : watched_) {
    const Tensor& parameter = watched.parameter.tensor;
    if (!has_elements_on(Device::cpu, parameter)) continue;
    const Gradient gradient = gradient_of(parameter);
    watched.had_gradient = gradient.defined();
    watched.gradient_rows = gradient.rows;
    // Only a loop that has made unchecked writes is likely to make more.
    watched.next_part.reset();
    if (watched.had_gradient && watched.has_unchecked_writes())
      watched.next_part = hash_part(parameter, round);
  }
  trust_parameters();
}

std::int64_t DriftWatch::late_sample() const { return late_ ? late_->hash().value_or(-1) : -1; }

void DriftWatch::renew_late_sample(bool all_have_it, std::uint64_t round) {
  if (late_ && !all_have_it) return;
  std::vector<Tensor> on_gpu;
  for (const Watched& watched : watched_) {
    const Tensor& parameter = watched.parameter.tensor;
    if (has_elements_on(Device::cuda, parameter)) on_gpu.push_back(parameter);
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
    const std::uint64_t writes = update.gradient->defined() ? 1 : 0;
    watched.version = watched.parameter.tensor.storage()->version() + writes;
    watched.checked_version += writes;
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
      "ranks must take the same steps, change parameters, gradients and options alike, and pass "
      "every optimizer and "
      "scheduler to join(){}",
      fact % subjects.size() == 0 ? "have drifted" : "would drift",
      subjects[fact % subjects.size()], watched_[fact / subjects.size()].parameter.name, reference,
      place % group.size(),
      fact % subjects.size() == 0 ? ". sync_params() makes the models equal again" : "");
}

}  // namespace cohort::detail
