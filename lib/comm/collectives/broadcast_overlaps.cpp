#include "comm/collectives/broadcast_overlaps.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "comm/engine/staging.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::comm {
namespace {

/// Fills `values` with the array's elements.
Task fetch_to_host(Name name, const View& array, Bytes values) {
  Staging staging;
  staging.open(name, array, array.data(), array.device(), Access::read);
  if (array.device() == Device::cpu) {
    copy_bytes(values.data(), staging.bytes().data(), values.size());
    co_return;
  }
  const Block pinned = gpu::allocate_pinned(values.size());
  download(pinned, staging.bytes(), comm_streams().main());
  co_await catch_up_with(comm_streams().main());
  copy_bytes(values.data(), pinned.data.get(), values.size());
}

/// Whether `first` keeps its values when `second`, which starts `offset` bytes later, gets its own.
/// It tries that on scratch memory.
bool can_hold_both(const Layout& first, Bytes first_values, const Layout& second,
                   Bytes second_values, std::int64_t offset) {
  const std::int64_t low = std::min(byte_range(first).low, offset + byte_range(second).low);
  const std::int64_t high = std::max(byte_range(first).high, offset + byte_range(second).high);
  const Block scratch = host_pool().allocate(high - low);
  const View written(scratch.data.get() - low, first);
  gpu::unpack(written, first_values.data());
  gpu::unpack(View(scratch.data.get() - low + offset, second), second_values.data());
  std::vector<std::byte> kept(first.nbytes());
  gpu::pack(kept.data(), written);
  return std::ranges::equal(kept, first_values);
}

}  // namespace

std::uint64_t hash_shared_elements(std::span<const View> arrays,
                                   const Overlaps& overlaps) noexcept {
  Hash hash;
  for (const auto& [index, overlap] : overlaps) {
    for (const std::int64_t stride : arrays[index].strides()) hash.add(stride);
    for (const std::int64_t stride : arrays[overlap.other].strides()) hash.add(stride);
  }
  return hash.add(hash_overlaps(overlaps)).value();
}

Task check_overlapping_values(Channel& channel, Name name, std::span<const View> arrays,
                              const Overlaps& overlaps, int root, std::size_t bucket_bytes) {
  const bool is_root = channel.rank() == root;
  std::vector<std::uint8_t> wanted(arrays.size());
  for (const auto& entry : overlaps) wanted[entry.first] = wanted[entry.second.other] = !is_root;
  const Reduction maximum{DType::uint8, ReduceOp::max};
  co_await channel.backend().all_reduce(bytes_at(wanted.data(), wanted.size()), maximum, 1);

  std::vector<std::vector<std::byte>> values(arrays.size());
  std::vector<Bytes> pieces;
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (wanted[index] == 0) continue;
    values[index].resize(arrays[index].nbytes());
    pieces.emplace_back(values[index]);
    if (is_root) co_await fetch_to_host(name, arrays[index], pieces.back());
  }
  if (pieces.empty()) co_return;
  co_await channel.backend().broadcast(pieces, root, bucket_bytes);

  CollectiveCheck check(channel, name);
  check.prepare([&] {
    if (is_root) return;
    for (const auto& [index, overlap] : overlaps) {
      const std::size_t other = overlap.other;
      if (can_hold_both(arrays[other], values[other], arrays[index], values[index],
                        static_cast<std::int64_t>(overlap.offset))) {
        continue;
      }
      fail(
          "{}: arrays {} and {} share memory on rank {}, but have different values on the root, "
          "rank {}. Tie them on the root too, or on no rank",
          name.text, other, index, channel.rank(), root);
    }
  });
  co_await check.compare([] { return std::string(); });
}

}  // namespace cohort::detail::comm
