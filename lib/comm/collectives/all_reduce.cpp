#include <cohort/comm/all_reduce.hpp>

#include <map>

#include "comm/engine/launch.hpp"
#include "comm/engine/staging.hpp"
#include "comm/transport/gpu/buckets.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task all_reduce_task(Channel& channel, Name name, const Argument<View>& data, ReduceOp op) {
  CollectiveCheck check(channel, name, data.view.dtype(), data.view.numel(), op);
  check.place_on(data.view.device());
  check.record.set_shape(shape_key(data.view));
  Staging staging;
  Reduction reduction;
  check.prepare([&] {
    staging.open(name, data, Access::read_write);
    reduction = make_reduction(name.text, data.view.dtype(), op, channel.size());
  });
  const Bytes bytes = staging.bytes();
  const bool is_inline = check.offer_reduction(reduction, bytes, bytes.data());
  co_await check.compare(
      [&] { return fmt::format("{}, {}", to_string(data.view), to_string(op)); });
  if (!is_inline) co_await check.transport().all_reduce(bytes, reduction, 1);
  staging.write_back();
}

/// Reduces the pieces of one dtype: large ones in place, and small ones packed into buckets.
Task reduce_in_buckets(Backend& backend, IoVec pieces, Reduction reduction,
                       std::size_t bucket_bytes) {
  const std::size_t width = size_of(reduction.dtype);
  const std::size_t limit = std::max(width, bucket_bytes / width * width);
  std::vector<Bytes> small;
  std::size_t left = 0;
  for (const Bytes piece : pieces) {
    if (piece.size() >= limit) {
      co_await backend.all_reduce(piece, reduction, 1);
    } else {
      small.push_back(piece);
      left += piece.size();
    }
  }
  const Block stage = host_pool().allocate(std::min(left, limit));
  Cursor reader(small);
  Cursor writer(small);
  while (left > 0) {
    const Bytes bucket(stage.data.get(), std::min(left, limit));
    reader.read(bucket);
    co_await backend.all_reduce(bucket, reduction, 1);
    writer.write(bucket);
    left -= bucket.size();
  }
}

Task coalesced_all_reduce_task(Channel& channel, Name name, const ArgumentList& arrays, ReduceOp op,
                               std::size_t bucket_bytes) {
  const ListSummary list(arrays);
  CollectiveCheck check(channel, name, list.hash, op, bucket_bytes);
  check.place_on(list.device);
  check.record.rank_sum = list.shapes;
  Overlaps overlaps;
  ListStaging staging;
  std::map<std::pair<Device, DType>, std::vector<Bytes>> kinds;
  check.prepare([&] {
    if (bucket_bytes == 0) fail("{}: bucket_bytes must be positive", name.text);
    overlaps = find_overlaps(arrays.views());
    require_one_dtype(name, arrays.views(), overlaps);
    if (!overlaps.empty()) check.add_term(hash_overlaps(overlaps));
    staging.open(name, arrays, Access::read_write, overlaps);
    std::size_t on_host = 0;
    std::size_t on_gpu = 0;
    for (const View& view : arrays.views()) {
      kinds[{view.device(), view.dtype()}].push_back(view.device() == Device::cpu
                                                         ? staging.host_pieces()[on_host++]
                                                         : staging.gpu_pieces()[on_gpu++]);
    }
    for (const auto& kind : kinds) make_reduction(name.text, kind.first.second, op, channel.size());
  });
  co_await check.compare([&] {
    return fmt::format("{} arrays, {}, bucket_bytes {}{}", arrays.views().size(), to_string(op),
                       bucket_bytes, describe_list(arrays, overlaps));
  });
  if (!list.has_same_shapes(check.record, channel.size())) {
    co_await compare_shapes(channel, name, arrays.views());
  }
  for (const auto& kind : kinds) {
    const Reduction reduction = make_reduction(name.text, kind.first.second, op, channel.size());
    if (kind.first.first == Device::cpu) {
      co_await reduce_in_buckets(channel.backend(), kind.second, reduction, bucket_bytes);
    } else {
      co_await reduce_gpu_buckets(check.transport(), kind.second, reduction, bucket_bytes);
    }
  }
  staging.write_back();
}

}  // namespace

void all_reduce(const Group& group, const Output& data, ReduceOp op) {
  run_now(group, "all_reduce", all_reduce_task, data, op);
}

Future<void> all_reduce_async(const Group& group, const AsyncOutput& data, ReduceOp op) {
  return launch(group, "all_reduce", all_reduce_task, data, op);
}

void all_reduce_coalesced(const Group& group, const OutputList& arrays, ReduceOp op,
                          const CoalesceOptions& options) {
  run_now(group, "all_reduce_coalesced", coalesced_all_reduce_task, arrays, op,
          options.bucket_bytes);
}

Future<void> all_reduce_coalesced_async(const Group& group, AsyncOutputList arrays, ReduceOp op,
                                        const CoalesceOptions& options) {
  return launch(group, "all_reduce_coalesced", coalesced_all_reduce_task, std::move(arrays), op,
                options.bucket_bytes);
}

}  // namespace cohort
