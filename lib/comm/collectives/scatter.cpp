#include <cohort/comm/scatter.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;

Task scatter_task(Channel& channel, Name name, const Argument<ConstView>& input,
                  const Argument<View>& output, const MaybeCounts& counts, int root) {
  const int me = channel.rank();
  const std::size_t share = output.view.nbytes();
  Call call(channel, name, output.view.dtype(), counts ? -1 : output.view.numel(), root);
  call.place_on(output.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  call.ballot.set_shape(me == root ? shapes.of_both(output.view, input.view)
                                   : shapes.of_block(output.view));
  Balance balance(call, channel);
  Operands arrays;
  Blocks blocks;
  const bool rides =
      !counts && call.can_carry(share * (channel.size() - 1), &RiderLimits::from_one);
  call.prepare([&] {
    check_rank(channel, name, "root", root);
    if (me == root) {
      arrays.open_for_scatter(name, input, output, counts, channel, blocks);
      if (rides) call.rider.payload = Cargo::without(arrays.in.bytes(), blocks[me]);
    } else {
      arrays.out.open(name, output, Access::write);
      if (!rides) blocks.set_only(me, channel.size(), arrays.out.bytes());
    }
    if (!counts) return;
    balance.expects(root, share);
    for (int rank = 0; rank < channel.size() && me == root; ++rank)
      balance.sends(rank, blocks[rank].size());
  });
  co_await call.agree([&] {
    return fmt::format("{}{}{}, root {}", to_string(output.view),
                       me == root ? describe_if_shaped("input", input.view) : "",
                       counts ? ", with counts" : "", root);
  });
  if (!balance.holds()) co_await balance.explain(channel, name, output.view.dtype());

  const LocalCopy own{arrays.out.bytes().data(), me == root ? blocks[me] : Bytes()};
  if (!rides) {
    co_await call.transport().scatter(blocks.messages(), root, own);
  } else if (me == root) {
    own.run();
  } else {
    copy_bytes(own.to, block_from(channel, root, share).data(), share);
  }
  arrays.out.write_back();
}

}  // namespace

void scatter(const Group& group, const Input& input, const Output& output, int root) {
  run_now(group, "scatter", scatter_task, input, output, MaybeCounts(), root);
}

Future<void> scatter_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                           int root) {
  return launch(group, "scatter", scatter_task, input, output, MaybeCounts(), root);
}

void scatter(const Group& group, const Input& input, const Output& output, const Counts& counts,
             int root) {
  run_now(group, "scatter", scatter_task, input, output, MaybeCounts(counts), root);
}

Future<void> scatter_async(const Group& group, const AsyncInput& input, const AsyncOutput& output,
                           const Counts& counts, int root) {
  return launch(group, "scatter", scatter_task, input, output, MaybeCounts(counts), root);
}

}  // namespace cohort
