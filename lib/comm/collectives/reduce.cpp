#include <cohort/comm/reduce.hpp>

#include "comm/engine/blocks.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task reduce_task(Channel& channel, Name name, const Argument<View>& data, int root, ReduceOp op) {
  const bool is_root = channel.rank() == root;
  CollectiveCheck check(channel, name, data.view.dtype(), data.view.numel(), root, op);
  check.place_on(data.view.device());
  check.record.set_shape(shape_key(data.view));
  Staging staging;
  Reduction reduction;
  check.prepare([&] {
    check_rank(channel, name, "root", root);
    staging.open(name, data, is_root ? Access::read_write : Access::read);
    reduction = make_reduction(name.text, data.view.dtype(), op, channel.size());
  });
  const Bytes bytes = staging.bytes();
  const bool is_inline = check.offer_reduction(reduction, bytes, is_root ? bytes.data() : nullptr);
  co_await check.compare(
      [&] { return fmt::format("{}, root {}, {}", to_string(data.view), root, to_string(op)); });
  if (!is_inline) co_await check.transport().reduce(bytes, reduction, root);
  staging.write_back();
}

Task reduce_scatter_task(Channel& channel, Name name, const Argument<ConstView>& input,
                         const Argument<View>& output, const MaybeCounts& counts, ReduceOp op) {
  CollectiveCheck check(channel, name, input.view.dtype(), input.view.numel(), hash_counts(counts),
                        op);
  check.place_on(input.view.device());
  check.record.set_shape(shape_key(input.view));
  Operands arrays;
  Blocks blocks;
  Reduction reduction;
  const int me = channel.rank();
  const std::size_t block = input.view.nbytes() / channel.size();
  const bool is_inline =
      !counts && check.can_carry(block * (channel.size() - 1), &InlineLimits::from_each);
  check.prepare([&] {
    arrays.open_for_scatter(name, input, output, counts, channel, blocks);
    reduction = make_reduction(name.text, input.view.dtype(), op, channel.size());
    if (is_inline)
      check.inline_payload.payload = TwoPartSpan::without(arrays.in.bytes(), blocks[me]);
  });
  co_await check.compare([&] {
    return fmt::format("{}, {}{}", to_string(input.view), to_string(op), describe_counts(counts));
  });

  std::byte* const result = arrays.out.bytes().data();
  if (is_inline) {
    std::vector<const std::byte*> sources(channel.size());
    for (int rank = 0; rank < channel.size(); ++rank) {
      sources[rank] = (rank == me ? blocks[me] : block_from(channel, rank, block)).data();
    }
    detail::comm::reduce(reduction, sources, std::span(&result, 1), block);
  } else {
    co_await check.transport().reduce_scatter(blocks.all(), result, reduction);
  }
  arrays.out.write_back();
}

}  // namespace

void reduce(const Group& group, const Output& data, int root, ReduceOp op) {
  run_now(group, "reduce", reduce_task, data, root, op);
}

Future<void> reduce_async(const Group& group, const AsyncOutput& data, int root, ReduceOp op) {
  return launch(group, "reduce", reduce_task, data, root, op);
}

void reduce_scatter(const Group& group, const Input& input, const Output& output, ReduceOp op) {
  run_now(group, "reduce_scatter", reduce_scatter_task, input, output, MaybeCounts(), op);
}

Future<void> reduce_scatter_async(const Group& group, const AsyncInput& input,
                                  const AsyncOutput& output, ReduceOp op) {
  return launch(group, "reduce_scatter", reduce_scatter_task, input, output, MaybeCounts(), op);
}

void reduce_scatter(const Group& group, const Input& input, const Output& output,
                    const Counts& counts, ReduceOp op) {
  run_now(group, "reduce_scatter", reduce_scatter_task, input, output, MaybeCounts(counts), op);
}

Future<void> reduce_scatter_async(const Group& group, const AsyncInput& input,
                                  const AsyncOutput& output, const Counts& counts, ReduceOp op) {
  return launch(group, "reduce_scatter", reduce_scatter_task, input, output, MaybeCounts(counts),
                op);
}

}  // namespace cohort
