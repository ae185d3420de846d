#include <cohort/comm/scatter.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task scatter_task(Channel& channel, Name name, const Argument<ConstView>& input,
                  const Argument<View>& output, const MaybeCounts& counts, int root) {
  const int me = channel.rank();
  const std::size_t share = output.view.nbytes();
  CollectiveCheck check(channel, name, output.view.dtype(), counts ? -1 : output.view.numel(),
                        root);
  check.place_on(output.view.device());
  const BlockShapes shapes = block_shapes(channel, counts);
  check.record.set_shape(me == root ? shapes.of_both(output.view, input.view)
                                    : shapes.of_block(output.view));
  PairwiseSizeCheck size_check(check, channel);
  Operands arrays;
  Blocks blocks;
  const bool is_inline =
      !counts && check.can_carry(share * (channel.size() - 1), &InlineLimits::from_one);
  check.prepare([&] {
    check_rank(channel, name, "root", root);
    if (me == root) {
      arrays.open_for_scatter(name, input, output, counts, channel, blocks);
      if (is_inline)
        check.inline_payload.payload = TwoPartSpan::without(arrays.in.bytes(), blocks[me]);
    } else {
      arrays.out.open(name, output, Access::write);
      if (!is_inline) blocks.set_only(me, channel.size(), arrays.out.bytes());
    }
    if (!counts) return;
    size_check.expects(root, share);
    for (int rank = 0; rank < channel.size() && me == root; ++rank)
      size_check.sends(rank, blocks[rank].size());
  });
  co_await check.compare([&] {
    return fmt::format("{}{}{}, root {}", to_string(output.view),
                       me == root ? describe_if_shaped("input", input.view) : "",
                       counts ? ", with counts" : "", root);
  });
  if (!size_check.passed()) co_await size_check.throw_mismatch(channel, name, output.view.dtype());

  const LocalCopy own{arrays.out.bytes().data(), me == root ? blocks[me] : Bytes()};
  if (!is_inline) {
    co_await check.transport().scatter(blocks.messages(), root, own);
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
