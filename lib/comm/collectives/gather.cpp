#include <cohort/comm/gather.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

void copy_payloads(Channel& channel, const Blocks& blocks, Bytes own) {
  for (int rank = 0; rank < channel.size(); ++rank) {
    const Bytes block = rank == channel.rank() ? own : channel.backend().payload_of(rank);
    LocalCopy{blocks[rank].data(), block}.run();
  }
}

Task all_gather_task(Channel& channel, Name name, const Argument<ConstView>& input,
                     const Argument<View>& output, const MaybeCounts& counts) {
  CollectiveCheck check(channel, name, input.view.dtype(), counts ? -1 : input.view.numel(),
                        hash_counts(counts));
  check.place_on(input.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  check.record.set_shape(counts ? shapes.within(output.view)
                                : shapes.of_both(input.view, output.view));
  Operands arrays;
  Blocks blocks;
  check.prepare([&] { arrays.open_for_gather(name, input, output, counts, channel, blocks); });
  const bool is_inline = check.can_carry(blocks.largest(), &InlineLimits::from_each);
  if (is_inline) check.inline_payload.payload = arrays.in.bytes();
  co_await check.compare([&] {
    return to_string(input.view) + describe_if_shaped("output", output.view) +
           describe_counts(counts);
  });

  if (is_inline) {
    copy_payloads(channel, blocks, arrays.in.bytes());
  } else {
    const LocalCopy own{std::exchange(blocks[channel.rank()], arrays.in.bytes()).data(),
                        arrays.in.bytes()};
    co_await check.transport().all_gather(blocks.messages(), own);
  }
  arrays.out.write_back();
}

Task gather_task(Channel& channel, Name name, const Argument<ConstView>& input,
                 const Argument<View>& output, const MaybeCounts& counts, int root) {
  const int me = channel.rank();
  CollectiveCheck check(channel, name, input.view.dtype(), counts ? -1 : input.view.numel(), root);
  check.place_on(input.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  check.record.set_shape(me == root ? shapes.of_both(input.view, output.view)
                                    : shapes.of_block(input.view));
  PairwiseSizeCheck size_check(check, channel);
  Operands arrays;
  Blocks blocks;
  const bool is_inline = !counts && check.can_carry(input.view.nbytes(), &InlineLimits::from_each);
  check.prepare([&] {
    check_rank(channel, name, "root", root);
    if (me == root) {
      arrays.open_for_gather(name, input, output, counts, channel, blocks);
    } else {
      arrays.in.open(name, input, Access::read);
      if (!is_inline) blocks.set_only(me, channel.size(), arrays.in.bytes());
    }
    if (!counts) return;
    size_check.sends(root, input.view.nbytes());
    for (int rank = 0; rank < channel.size() && me == root; ++rank)
      size_check.expects(rank, blocks[rank].size());
  });
  if (is_inline && me != root) check.inline_payload.payload = arrays.in.bytes();
  co_await check.compare([&] {
    return fmt::format("{}{}{}, root {}", to_string(input.view),
                       me == root ? describe_if_shaped("output", output.view) : "",
                       counts ? ", with counts" : "", root);
  });
  if (!size_check.passed()) co_await size_check.throw_mismatch(channel, name, input.view.dtype());

  if (!is_inline) {
    const LocalCopy own{blocks[me].data(), arrays.in.bytes()};
    co_await check.transport().gather(blocks.messages(), root, own);
  } else if (me == root) {
    copy_payloads(channel, blocks, arrays.in.bytes());
  }
  arrays.out.write_back();
}

}  // namespace

void all_gather(const Group& group, const Input& input, const Output& output) {
  run_now(group, "all_gather", all_gather_task, input, output, MaybeCounts());
}

Future<void> all_gather_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output) {
  return launch(group, "all_gather", all_gather_task, input, output, MaybeCounts());
}

void all_gather(const Group& group, const Input& input, const Output& output,
                const Counts& counts) {
  run_now(group, "all_gather", all_gather_task, input, output, MaybeCounts(counts));
}

Future<void> all_gather_async(const Group& group, const AsyncInput& input,
                              const AsyncOutput& output, const Counts& counts) {
  return launch(group, "all_gather", all_gather_task, input, output, MaybeCounts(counts));
}

void gather(const Group& group, const Input& input, const Output& output, int root) {
  run_now(group, "gather", gather_task, input, output, MaybeCounts(), root);
}

Future<void> gather_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                          int root) {
  return launch(group, "gather", gather_task, input, output, MaybeCounts(), root);
}

void gather(const Group& group, const Input& input, const Output& output, const Counts& counts,
            int root) {
  run_now(group, "gather", gather_task, input, output, MaybeCounts(counts), root);
}

Future<void> gather_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                          const Counts& counts, int root) {
  return launch(group, "gather", gather_task, input, output, MaybeCounts(counts), root);
}

}  // namespace cohort
