#include <cohort/comm/gather.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;

void copy_payloads(Channel& channel, const Blocks& blocks, Bytes own) {
  for (int rank = 0; rank < channel.size(); ++rank) {
    const Bytes block = rank == channel.rank() ? own : channel.backend().payload_of(rank);
    LocalCopy{blocks[rank].data(), block}.run();
  }
}

Task all_gather_task(Channel& channel, Name name, const Argument<ConstView>& input,
                     const Argument<View>& output, const MaybeCounts& counts) {
  Call call(channel, name, input.view.dtype(), counts ? -1 : input.view.numel(),
            hash_counts(counts));
  call.place_on(input.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  call.ballot.set_shape(counts ? shapes.within(output.view)
                               : shapes.of_both(input.view, output.view));
  Operands arrays;
  Blocks blocks;
  call.prepare([&] { arrays.open_for_gather(name, input, output, counts, channel, blocks); });
  const bool rides = call.can_carry(blocks.largest(), &RiderLimits::from_each);
  if (rides) call.rider.payload = arrays.in.bytes();
  co_await call.agree([&] {
    return to_string(input.view) + describe_if_shaped("output", output.view) +
           describe_counts(counts);
  });

  if (rides) {
    copy_payloads(channel, blocks, arrays.in.bytes());
  } else {
    const LocalCopy own{std::exchange(blocks[channel.rank()], arrays.in.bytes()).data(),
                        arrays.in.bytes()};
    co_await call.transport().all_gather(blocks.messages(), own);
  }
  arrays.out.write_back();
}

Task gather_task(Channel& channel, Name name, const Argument<ConstView>& input,
                 const Argument<View>& output, const MaybeCounts& counts, int root) {
  const int me = channel.rank();
  Call call(channel, name, input.view.dtype(), counts ? -1 : input.view.numel(), root);
  call.place_on(input.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  call.ballot.set_shape(me == root ? shapes.of_both(input.view, output.view)
                                   : shapes.of_block(input.view));
  Balance balance(call, channel);
  Operands arrays;
  Blocks blocks;
  const bool rides = !counts && call.can_carry(input.view.nbytes(), &RiderLimits::from_each);
  call.prepare([&] {
    check_rank(channel, name, "root", root);
    if (me == root) {
      arrays.open_for_gather(name, input, output, counts, channel, blocks);
    } else {
      arrays.in.open(name, input, Access::read);
      if (!rides) blocks.set_only(me, channel.size(), arrays.in.bytes());
    }
    if (!counts) return;
    balance.sends(root, input.view.nbytes());
    for (int rank = 0; rank < channel.size() && me == root; ++rank)
      balance.expects(rank, blocks[rank].size());
  });
  if (rides && me != root) call.rider.payload = arrays.in.bytes();
  co_await call.agree([&] {
    return fmt::format("{}{}{}, root {}", to_string(input.view),
                       me == root ? describe_if_shaped("output", output.view) : "",
                       counts ? ", with counts" : "", root);
  });
  if (!balance.holds()) co_await balance.explain(channel, name, input.view.dtype());

  if (!rides) {
    const LocalCopy own{blocks[me].data(), arrays.in.bytes()};
    co_await call.transport().gather(blocks.messages(), root, own);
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
