#include "data_parallel/checks/divergence_check.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/optim/clip.hpp>

#include "core/array/dispatch.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// What `compare_all` checks of each parameter, in the order of `hashes_of`.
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

/// Every step that clips hashes whole gradients, so this interleaves eight hashes for speed.
void add_bytes(Hash& hash, const ConstView& view, std::size_t begin, std::size_t end) {
  std::array<Hash, 8> hashes;
  std::array<std::uint64_t, hashes.size()> words{};
  const auto* const bytes = static_cast<const std::byte*>(view.data());
  const auto add_words = [&](std::size_t offset, std::size_t length) {
    std::memcpy(words.data(), bytes + offset, length);
    for (std::size_t i = 0; i < hashes.size(); ++i) hashes[i].add(words[i]);
  };
  std::size_t offset = begin;
  for (; offset + sizeof(words) <= end; offset += sizeof(words)) add_words(offset, sizeof(words));
  if (offset < end) add_words(offset, end - offset);
  for (const Hash& each : hashes) hash.add(each.value());
}

/// Adds every element, unless that would mean waiting for a GPU.
void add_elements(Hash& hash, const Tensor& tensor) {
  if (tensor.device() != Device::cpu) return;
  const ConstView view = tensor.view();
  if (view.is_contiguous()) return add_bytes(hash, view, 0, view.nbytes());
  hash.add(hash_all(tensor));
}

void add_rows(Hash& hash, const Tensor& tensor, const Tensor& rows) {
  const ConstView view = tensor.view();
  if (!view.is_contiguous()) return add_elements(hash, tensor);
  const auto count = static_cast<std::size_t>(tensor.size(0));
  const std::size_t width = view.nbytes() / count;
  for (const std::size_t row : rows.to_vector<std::size_t>()) {
    if (row < count) add_bytes(hash, view, row * width, (row + 1) * width);
  }
}

/// Hashes another part of the tensor for each `round`. 64 rounds cover a parameter of up to 4 MiB.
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

std::array<std::uint64_t, subjects.size()> hashes_of(const Tensor& parameter,
                                                     const optim::PlannedUpdate* update) {
  if (update == nullptr) return {hash_all(parameter)};
  return {hash_all(parameter),
          1,
          std::bit_cast<std::uint64_t>(update->lr),
          update->options,
          static_cast<std::uint64_t>(update->steps),
          hash_of(hash_all(update->gradient->values), hash_all(update->gradient->rows))};
}

}  // namespace

void ReplicaDivergenceCheck::note_new_parameter(const ParameterAdapter& parameter) {
  assert(parameter.index() == records_.size());
  const std::uint64_t version = parameter.values().storage()->version();
  records_.push_back({&parameter, version, version});
}

void ReplicaDivergenceCheck::note_caught_up() {
  gpu_snapshot_.reset();
  for (Record& record : records_) {
    record.version_after_step = record.checked_version = record.version();
    record.scalings = 0;
  }
}

void ReplicaDivergenceCheck::note_scaling(std::size_t parameter, std::uint64_t how) {
  records_[parameter].scalings = hash_of(records_[parameter].scalings, how);
}

void ReplicaDivergenceCheck::mark_writes_checked() {
  for (Record& record : records_) record.checked_version = record.version();
}

void ReplicaDivergenceCheck::check_step(Updates updates) {
  const Decision decision = replica().request({ReplicaOperation::Kind::local_step},
                                              {.fingerprint = MinMax(step_fingerprint(updates))});
  if (decision.all.fingerprint.differ()) compare_all(decision, updates, /*joined=*/false);
  for (const optim::PlannedUpdate& update : updates) {
    Record& record = records_[update.parameter];
    const std::uint64_t writes = update.gradient->defined() ? 1 : 0;
    record.version_after_step = record.version() + writes;
    record.checked_version += writes;
  }
}

bool ReplicaDivergenceCheck::serve(const Decision& decision) {
  if (decision.operation.kind != ReplicaOperation::Kind::local_step) return false;
  if (decision.all.fingerprint.differ()) compare_all(decision, {}, /*joined=*/true);
  return true;
}

std::int64_t ReplicaDivergenceCheck::step_fingerprint(Updates updates) const {
  Hash hash;
  for (const optim::PlannedUpdate& update : updates) {
    const Record& record = records_[update.parameter];
    const std::uint64_t edits = record.version() - record.version_after_step;
    hash.add(update.parameter, edits, std::bit_cast<std::uint64_t>(update.lr), update.options,
             update.steps, update.gradient->defined());
    if (edits != 0) add_elements(hash, record.values());
    if (!update.gradient->defined()) continue;
    const std::uint64_t gradient_edits = record.parameter->writes_to(*update.gradient);
    hash.add(gradient_edits, record.scalings);
    if (gradient_edits != 0) add_elements(hash, update.gradient->values);
  }
  return hash.non_negative();
}

// The checksum is queued before the pass's work, so the wait for it at the end is short.
void ReplicaDivergenceCheck::begin_pass(const ReplicaPass& pass) {
  if (!pass.synchronizes || replica().device() == Device::cpu) return;
  gpu_checksum_.reset();
  std::vector<Gradient> written;
  for (const Record& record : records_) {
    if (!has_elements_on(Device::cuda, record.values()) || !record.has_unchecked_writes()) continue;
    Gradient values{record.values().detach()};
    if (!is_real(values.values.dtype())) {  // One by one, so that few wide copies exist at a time.
      values.values = cast(values.values, DType::float32);
      values.values = optim::grad_norm(std::vector{values}).tensor();
    }
    written.push_back(std::move(values));
  }
  if (!written.empty()) gpu_checksum_.emplace(std::array{optim::grad_norm(written).tensor()}, 0);
}

void ReplicaDivergenceCheck::announce_pass(Announcement& own) {
  own.fingerprint = MinMax(reduction_fingerprint());
  own.gpu_snapshot = MinMax(gpu_snapshot_ ? gpu_snapshot_->hash().value_or(-1) : -1);
}

std::int64_t ReplicaDivergenceCheck::reduction_fingerprint() const {
  Hash hash;
  for (const Record& record : records_) {
    if (!has_elements_on(Device::cpu, record.values())) continue;
    const std::uint64_t part = hash_part(record.values(), reductions_);
    hash.add(part);
    if (!record.had_gradient || !record.has_unchecked_writes()) continue;
    // If the sampled part has changed, its hash already differs from that of a rank that took no
    // step. If it has not, only a hash of the whole parameter can show the step.
    if (record.gradient_rows.defined()) {
      add_rows(hash, record.values(), record.gradient_rows);
    } else if (part == record.next_part.value_or(part)) {
      add_elements(hash, record.values());
    }
  }
  if (gpu_checksum_) hash.add(gpu_checksum_->await_hash());
  return hash.non_negative();
}

void ReplicaDivergenceCheck::after_reduction(const ReplicaPass& pass, const Decision& decision) {
  for (Record& record : records_) record.scalings = 0;
  if (!pass.synchronizes) return;
  const Announcement& all = decision.all;
  const bool all_have_snapshot = all.gpu_snapshot.least() >= 0;
  if (!pass.joined && (all_have_snapshot || !gpu_snapshot_)) start_gpu_snapshot();
  if (all.fingerprint.differ() || (all_have_snapshot && all.gpu_snapshot.differ()))
    compare_all(decision, {}, pass.joined);
  ++reductions_;
  prepare_fingerprint();
}

void ReplicaDivergenceCheck::prepare_fingerprint() {
  for (Record& record : records_) {
    if (!has_elements_on(Device::cpu, record.values())) continue;
    const Gradient gradient = record.parameter->gradient();
    record.had_gradient = gradient.defined();
    record.gradient_rows = gradient.rows;
    // Only a loop that has made unchecked writes is likely to make more.
    record.next_part.reset();
    if (record.had_gradient && record.has_unchecked_writes())
      record.next_part = hash_part(record.values(), reductions_);
  }
  mark_writes_checked();
}

void ReplicaDivergenceCheck::start_gpu_snapshot() {
  if (replica().device() == Device::cpu) return;
  std::vector<Tensor> on_gpu;
  for (const Record& record : records_) {
    if (has_elements_on(Device::cuda, record.values())) on_gpu.push_back(record.values());
  }
  if (!on_gpu.empty()) gpu_snapshot_.emplace(on_gpu, hash_of(reductions_));
}

void ReplicaDivergenceCheck::compare_all(const Decision& decision, Updates updates,
                                         bool joined) const {
  const Group& group = replica().group();
  std::vector<const optim::PlannedUpdate*> update_of(records_.size());
  for (const optim::PlannedUpdate& update : updates) update_of[update.parameter] = &update;
  std::vector<std::uint64_t> own;
  for (std::size_t i = 0; i < records_.size(); ++i)
    std::ranges::copy(hashes_of(records_[i].values(), update_of[i]), std::back_inserter(own));
  std::vector<std::uint64_t> expected = own;
  broadcast(group, expected, decision.first_active());
  const auto first =
      joined ? std::ssize(own) : std::ranges::mismatch(own, expected).in1 - own.begin();
  std::int64_t index_and_rank = first * group.size() + group.rank();
  all_reduce(group, index_and_rank, ReduceOp::min);
  const auto index = static_cast<std::size_t>(index_and_rank / group.size());
  if (index == own.size()) return;
  const bool is_value = index % subjects.size() == 0;
  fail<MismatchError>(
      "DistributedDataParallel: the ranks {} apart: {}'{}' differs between ranks {} and {}. All "
      "ranks must take the same steps, change parameters, gradients and options alike, and pass "
      "every optimizer and scheduler to join(){}",
      is_value ? "have drifted" : "would drift", subjects[index % subjects.size()],
      records_[index / subjects.size()].parameter->name(), decision.first_active(),
      index_and_rank % group.size(),
      is_value ? ". sync_params() makes the models equal again" : "");
}

}  // namespace cohort::detail::data_parallel
