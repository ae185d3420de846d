#include <cohort/comm/all_to_all.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task all_to_all_task(Channel& channel, Name name, const Argument<ConstView>& input,
                     const Argument<View>& output, const MaybeCounts& send_counts,
                     const MaybeCounts& recv_counts) {
  const int me = channel.rank();
  const int ranks = channel.size();
  const bool even = !send_counts;
  CollectiveCheck check(channel, name, input.view.dtype(), even ? input.view.numel() : -1);
  check.place_on(input.view.device());
  const BlockShapes shapes = block_shapes(channel, send_counts);
  const ShapeKey sent = shapes.within(input.view);
  const ShapeKey received = shapes.within(output.view);
  if (even) {
    check.record.set_shape(shape_key(input.view));
  } else {
    // Through a flat array, blocks may pass between ranks whose rows differ.
    const bool has_flat = sent == CheckRecord::any_shape || received == CheckRecord::any_shape;
    check.record.set_shape(has_flat ? CheckRecord::shapes_waived : sent);
  }
  PairwiseSizeCheck size_check(check, channel);
  Operands arrays;
  Blocks outgoing;
  Blocks incoming;
  check.prepare([&] {
    arrays.open(name, input, output);
    arrays.separate(std::nullopt);
    if (even && input.view.numel() % ranks != 0) {
      fail("{}: {} does not split into {} equal blocks; pass counts", name.text,
           to_string(input.view), ranks);
    }
    const std::int64_t each = input.view.numel() / ranks;
    outgoing.cut(name, "input", input.view, arrays.in.bytes(), ranks, send_counts, each);
    incoming.cut(name, "output", output.view, arrays.out.bytes(), ranks, recv_counts, each);
    check_block_shapes(name, input.view, output.view, sent, received);
    for (int peer = 0; peer < ranks && !even; ++peer) {
      size_check.sends(peer, outgoing[peer].size());
      size_check.expects(peer, incoming[peer].size());
    }
  });
  const std::size_t block = input.view.nbytes() / ranks;
  const bool is_inline = even && check.can_carry(block * (ranks - 1), &InlineLimits::from_each);
  check.prepare([&] {
    if (is_inline)
      check.inline_payload.payload = TwoPartSpan::without(arrays.in.bytes(), outgoing[me]);
  });
  co_await check.compare([&] { return to_string(input.view) + (even ? "" : ", with counts"); });
  if (!size_check.passed()) co_await size_check.throw_mismatch(channel, name, input.view.dtype());

  if (is_inline) {
    for (int peer = 0; peer < ranks; ++peer) {
      const Bytes source = peer == me ? outgoing[me] : block_from(channel, peer, block);
      copy_bytes(incoming[peer].data(), source.data(), block);
    }
  } else {
    const LocalCopy own{incoming[me].data(), outgoing[me]};
    co_await check.transport().all_to_all(outgoing.messages(), incoming.messages(), own);
  }
  arrays.out.write_back();
}

}  // namespace

void all_to_all(const Group& group, const Input& input, const Output& output) {
  run_now(group, "all_to_all", all_to_all_task, input, output, MaybeCounts(), MaybeCounts());
}

Future<void> all_to_all_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output) {
  return launch(group, "all_to_all", all_to_all_task, input, output, MaybeCounts(), MaybeCounts());
}

void all_to_all(const Group& group, const Input& input, const Output& output,
                const Counts& send_counts, const Counts& recv_counts) {
  run_now(group, "all_to_all", all_to_all_task, input, output, MaybeCounts(send_counts),
          MaybeCounts(recv_counts));
}

Future<void> all_to_all_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output, const Counts& send_counts,
                              const Counts& recv_counts) {
  return launch(group, "all_to_all", all_to_all_task, input, output, MaybeCounts(send_counts),
                MaybeCounts(recv_counts));
}

}  // namespace cohort
