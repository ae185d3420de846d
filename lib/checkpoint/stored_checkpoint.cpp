#include "checkpoint/stored_checkpoint.hpp"

#include <algorithm>
#include <cassert>
#include <set>

#include "tensor/shape.hpp"

namespace cohort::detail::checkpoint {
namespace {

template <class Value>
void add_keys(std::set<std::string>& keys, const std::map<std::string, Value>& by_name,
              const std::string& stem) {
  for (auto at = by_name.lower_bound(stem); at != by_name.end() && at->first.starts_with(stem);
       ++at) {
    const auto key = key_in(at->first, stem);
    if (key && !key->starts_with('.')) keys.emplace(*key);
  }
}

}  // namespace

StoredCheckpoint::StoredCheckpoint(std::filesystem::path folder, std::string_view manifest_text,
                                   Heartbeat heartbeat)
    : folder_(std::move(folder)),
      manifest_(parse_manifest(folder_, manifest_text)),
      heartbeat_(std::move(heartbeat)) {}

const StoredEntry& StoredCheckpoint::entry(std::string_view name, std::string_view remedy) const {
  const auto found = manifest_.entries.find(std::string(name));
  if (found != manifest_.entries.end()) return found->second;
  std::string known;
  for (const auto& [other, entry] : manifest_.entries) known += fmt::format(" '{}'", other);
  fail("'{}' has no entry '{}'; it has{:.500}{}", (folder_ / manifest_name).string(), name,
       known.empty() ? " none" : known, remedy);
}

ShardReader& StoredCheckpoint::shard(int rank) {
  // One reader may visit thousands of shards, and file descriptors are limited.
  if (open_shards_.size() == 32 && !open_shards_.contains(rank)) open_shards_.clear();
  return open_shards_
      .try_emplace(rank, folder_ / shard_name(rank, manifest_.id), manifest_.shards.at(rank),
                   heartbeat_)
      .first->second;
}

/// Calls `visit(shard, place, skipped bytes, bytes)` for each piece that has some of the elements.
template <class Visit>
void StoredCheckpoint::visit_pieces(const std::string& name, std::int64_t first, std::int64_t count,
                                    const Visit& visit) {
  const StoredTensor& tensor = manifest_.tensors.at(name);
  const std::size_t width = size_of(tensor.dtype);
  for (const std::int64_t end = first + count; first < end;) {
    const PieceRun& run = *std::ranges::upper_bound(tensor.runs, first, {}, &PieceRun::end);
    assert(run.first <= first && run.each > 0);  // The runs cover the tensor exactly once.
    const std::int64_t skipped = (first - run.first) % run.each;
    const std::int64_t taken = std::min(run.each - skipped, end - first);
    ShardReader& holder = shard(run.rank + static_cast<int>((first - run.first) / run.each));
    visit(holder, holder.expect(name, tensor.layout(), first - skipped, run.each), skipped * width,
          taken * width);
    first += taken;
  }
}

void StoredCheckpoint::locate(const std::string& name, std::int64_t first, std::int64_t count) {
  visit_pieces(name, first, count, [](const auto&... /*found*/) {});
}

void StoredCheckpoint::read(const std::string& name, std::int64_t first, std::span<std::byte> to) {
  const auto count =
      static_cast<std::int64_t>(to.size() / size_of(manifest_.tensors.at(name).dtype));
  visit_pieces(name, first, count,
               [&](ShardReader& holder, const ShardReader::Place& place, std::size_t skipped,
                   std::size_t bytes) {
                 holder.read(place, skipped, to.first(bytes));
                 to = to.subspan(bytes);
               });
}

void StagedLoad::require_consistent() const {
  if (const auto names = tensor::find_conflict(copies)) {
    fail("'{}' and '{}' are tied now, but were saved with different values; untie them",
         names->first, names->second);
  }
}

std::vector<std::string> EntryReader::keys() {
  std::set<std::string> keys;
  add_keys(keys, stored_->manifest().tensors, shared_name(entry_, ""));
  if (source_.rank) add_keys(keys, stored_->shard(*source_.rank).places(), own_name(entry_, ""));
  return {keys.begin(), keys.end()};
}

std::optional<ShardReader::Place> EntryReader::own_place(std::string_view key) {
  if (!source_.rank) return {};
  const auto& places = stored_->shard(*source_.rank).places();
  const auto found = places.find(own_name(entry_, key));
  if (found == places.end()) return {};
  return found->second;
}

std::optional<Layout> EntryReader::layout(std::string_view key) {
  if (const auto place = own_place(key)) return place->whole;
  const auto& tensors = stored_->manifest().tensors;
  const auto found = tensors.find(shared_name(entry_, key));
  if (found == tensors.end()) return {};
  return found->second.layout();
}

Layout EntryReader::saved_layout(std::string_view key) {
  if (const auto found = layout(key)) return *found;
  fail("'{}' was not saved{}", shared_name(entry_, key),
       stored_->entry(entry_).per_rank ? fmt::format(" by rank {}", source_.rank.value_or(0)) : "");
}

Tensor EntryReader::get(std::string_view key) {
  const Layout whole = saved_layout(key);
  return kernels::reshaped(get_slice(key, 0, whole.numel()), whole.shape());
}

Tensor EntryReader::get_slice(std::string_view key, std::int64_t first, std::int64_t count) {
  const Layout whole = saved_layout(key);
  const std::string name = shared_name(entry_, key);
  if (first < 0 || count < 0 || count > whole.numel() - first) {
    fail("'{}' is {}, and so has no {} elements from {} on", name, to_string(whole), count, first);
  }
  const auto place = own_place(key);
  if (!place) {
    if (const auto found = stored_->fetched.find(name); found != stored_->fetched.end()) {
      return kernels::alias(found->second, {count}, {1}, first);
    }
    stored_->locate(name, first, count);
  }
  Tensor values = Tensor::empty({count}, whole.dtype());
  const std::span bytes(static_cast<std::byte*>(values.mutable_view().data()),
                        values.layout().nbytes());
  if (place) {
    stored_->shard(*source_.rank).read(*place, first * size_of(whole.dtype()), bytes);
  } else {
    stored_->read(name, first, bytes);
  }
  return values;
}

void EntryReader::on_commit(std::function<void()> change) {
  assert(load_ != nullptr);
  load_->changes.push_back(std::move(change));
}

void EntryReader::note_restored(std::string_view key, const ConstView& target,
                                const Tensor& values) {
  assert(load_ != nullptr);
  load_->copies.push_back({shared_name(entry_, key), target, values});
}

void EntryReader::add_warning(std::string_view text) {
  assert(load_ != nullptr);
  load_->warnings.push_back(
      fmt::format("Checkpointer: entry '{}' of '{}' {}", entry_, stored_->folder().string(), text));
}

void EntryReader::stage(Checkpointable& target, StagedLoad& load) {
  load_ = &load;
  in_context(
      fmt::format("entry '{}' of '{}'", entry_, (stored_->folder() / manifest_name).string()),
      [&] { target.load(*this); });
}

}  // namespace cohort::detail::checkpoint
