#include <cohort/comm/broadcast.hpp>

#include "comm/collectives/broadcast_overlaps.hpp"
#include "comm/engine/launch.hpp"
#include "comm/engine/staging.hpp"
#include "comm/transport/gpu/buckets.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

// Long enough to hide a message's latency, short enough to pipeline down a tree of hosts.
constexpr std::size_t pipeline_bytes = std::size_t{2} << 20;

Access access_for(const Channel& channel, int root) {
  return channel.rank() == root ? Access::read : Access::write;
}

Task broadcast_task(Channel& channel, Name name, const Argument<View>& data, int root) {
  CollectiveCheck check(channel, name, data.view.dtype(), data.view.numel(), root);
  check.place_on(data.view.device());
  check.record.set_shape(shape_key(data.view));
  Staging staging;
  check.prepare([&] {
    check_rank(channel, name, "root", root);
    staging.open(name, data, access_for(channel, root));
  });
  const Bytes bytes = staging.bytes();
  const bool is_inline = check.can_carry(bytes.size(), &InlineLimits::from_one);
  if (is_inline && channel.rank() == root) check.inline_payload.payload = bytes;
  co_await check.compare([&] { return fmt::format("{}, root {}", to_string(data.view), root); });

  if (!is_inline) {
    co_await check.transport().broadcast(IoVec(&bytes, 1), root, pipeline_bytes);
  } else if (channel.rank() != root) {
    copy_bytes(bytes.data(), channel.backend().payload_of(root).data(), bytes.size());
  }
  staging.write_back();
}

Task coalesced_broadcast_task(Channel& channel, Name name, const ArgumentList& arrays, int root,
                              std::size_t bucket_bytes) {
  ListSummary list(arrays);
  CollectiveCheck check(channel, name, list.hash, root, bucket_bytes);
  check.place_on(list.device);
  Overlaps overlaps;
  ListStaging staging;
  check.prepare([&] {
    check_rank(channel, name, "root", root);
    if (bucket_bytes == 0) fail("{}: bucket_bytes must be positive", name.text);
    staging.open(name, arrays, access_for(channel, root));
    overlaps = find_overlaps(arrays.views());
  });
  // Overlaps, like shapes, may differ between ranks. The sum over ranks shows whether either does.
  if (!overlaps.empty()) list.shapes += hash_shared_elements(arrays.views(), overlaps);
  check.record.rank_sum = list.shapes;
  co_await check.compare([&] {
    return fmt::format("{} arrays, root {}, bucket_bytes {}{}", arrays.views().size(), root,
                       bucket_bytes, describe_list(arrays));
  });
  if (!list.has_same_shapes(check.record, channel.size())) {
    co_await compare_shapes(channel, name, arrays.views());
    co_await check_overlapping_values(channel, name, arrays.views(), overlaps, root, bucket_bytes);
  }
  // The GPU's part first, so that it runs while the host's moves.
  if (!staging.gpu_pieces().empty()) {
    co_await broadcast_gpu_buckets(check.transport(), staging.gpu_pieces(), root, channel.rank(),
                                   bucket_bytes);
  }
  co_await channel.backend().broadcast(staging.host_pieces(), root, bucket_bytes);
  staging.write_back();
}

}  // namespace

void broadcast(const Group& group, const Output& data, int root) {
  run_now(group, "broadcast", broadcast_task, data, root);
}

Future<void> broadcast_async(const Group& group, const AsyncOutput& data, int root) {
  return launch(group, "broadcast", broadcast_task, data, root);
}

void broadcast_coalesced(const Group& group, const OutputList& arrays, int root,
                         const CoalesceOptions& options) {
  run_now(group, "broadcast_coalesced", coalesced_broadcast_task, arrays, root,
          options.bucket_bytes);
}

Future<void> broadcast_coalesced_async(const Group& group, AsyncOutputList arrays, int root,
                                       const CoalesceOptions& options) {
  return launch(group, "broadcast_coalesced", coalesced_broadcast_task, std::move(arrays), root,
                options.bucket_bytes);
}

}  // namespace cohort
