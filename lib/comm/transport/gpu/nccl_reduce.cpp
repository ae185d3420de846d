// Reductions that give the results that the host's give, up to rounding. They use NCCL's own
// reduction where one fits, on a wider copy if need be. Otherwise each rank collects one block from
// every rank, and combines those in rank order.

#include <cassert>
#include <optional>

#include "comm/base/reduction_bodies.hpp"
#include "comm/transport/gpu/arithmetic.hpp"
#include "comm/transport/gpu/nccl_transport.hpp"
#include "comm/transport/gpu/streams.hpp"

namespace cohort::detail::comm {
namespace {

using Kind = NcclCall::Kind;

/// Bounds the scratch of a reduction that needs any.
constexpr std::size_t window_bytes = std::size_t{32} << 20;

/// The same reduction of the same bytes in NCCL's terms, if it has one.
std::optional<Reduction> as_nccl(const Reduction& reduction) {
  DType dtype = reduction.dtype;
  ReduceOp op = reduction.op;
  if (is_complex(dtype) && op == ReduceOp::sum) {
    dtype = dtype == DType::complex64 ? DType::float32 : DType::float64;
  } else if (dtype == DType::boolean) {
    dtype = DType::uint8;
    op = logical_form(op);
    if (op != ReduceOp::logical_xor)
      op = op == ReduceOp::logical_or ? ReduceOp::max : ReduceOp::min;
  }
  if (!has_nccl_reduction(dtype, op)) return {};
  return Reduction{dtype, op};
}

NcclCall reducing(Kind kind, Bytes from, std::byte* to, const Reduction& native, int root = 0) {
  return {kind, from.data(),  to,       from.size() / size_of(native.dtype),
          root, native.dtype, native.op};
}

/// An array as accumulators: itself, or a wider copy. Only a wider copy takes a weight.
class Widened {
 public:
  Widened(Bytes data, const Reduction& narrow, double weight = 1)
      : reduction{narrow.accumulator(), narrow.op, narrow.divisor},
        bytes(data),
        narrow_(narrow.dtype),
        data_(data.data()) {
    if (growth() == 1) return;
    copy_ = comm_streams().scratch(data.size() * growth());
    bytes = {copy_.data.get(), copy_.size};
    convert_on_gpu(gpu_view(bytes, reduction.dtype), gpu_view(data, narrow_), comm_streams().main(),
                   weight);
  }

  /// The accumulators of a part of the array.
  Bytes part(Bytes narrow) const {
    return bytes.subspan((narrow.data() - data_) * growth(), narrow.size() * growth());
  }

  /// Where accumulators that are meant for `output` go first, given the part that they replace.
  std::byte* place_for(std::byte* output, Bytes part) const {
    return growth() == 1 ? output : part.data();
  }

  /// Divides finished accumulators, and stores them unless they are in place.
  void finish(Bytes wide, std::byte* output) const {
    divide_on_gpu(reduction.dtype, wide, reduction.divisor, comm_streams().main());
    if (growth() == 1) return;
    convert_on_gpu(gpu_view({output, wide.size() / growth()}, narrow_),
                   gpu_view(wide, reduction.dtype), comm_streams().main());
  }

  Reduction reduction;
  Bytes bytes;

 private:
  std::size_t growth() const noexcept { return size_of(reduction.dtype) / size_of(narrow_); }

  DType narrow_;
  std::byte* data_;
  Block copy_;
};

}  // namespace

Task NcclTransport::all_reduce(Bytes data, Reduction reduction, double weight) {
  assert(weight == 1 || reduction.accumulator() != reduction.dtype);
  return reduce_to(all_ranks, data, reduction, weight);
}

Task NcclTransport::reduce(Bytes data, Reduction reduction, int root) {
  return reduce_to(root, data, reduction, 1);
}

Task NcclTransport::reduce_to(int root, Bytes data, Reduction reduction, double weight) {
  const std::size_t growth = size_of(reduction.accumulator()) / size_of(reduction.dtype);
  const std::size_t step = growth == 1 && as_nccl(reduction) ? data.size() : window_bytes / growth;
  for (std::size_t at = 0; at < data.size(); at += step) {
    const Bytes window = clip(data, at, step);
    const Widened wide(window, reduction, weight);
    co_await reduce_window(root, wide.bytes, wide.reduction);
    if (root == all_ranks || root == rank_) wide.finish(wide.bytes, window.data());
  }
}

Task NcclTransport::reduce_window(int root, Bytes data, Reduction reduction) {
  if (const auto native = as_nccl(reduction)) {
    add(reducing(root == all_ranks ? Kind::all_reduce : Kind::reduce, data, data.data(), *native,
                 root));
    co_await launch();
    co_return;
  }
  const std::vector<Bytes> slices = slices_of(data, ranks_);
  const bool keeps = root == all_ranks || root == rank_;
  const Block scratch = comm_streams().scratch(keeps ? 0 : slices[rank_].size());
  std::vector<Bytes> results = slices;
  if (!keeps) results[rank_] = {scratch.data.get(), scratch.size};
  co_await exchange_and_combine(slices, results[rank_].data(), reduction);
  const std::vector<IoVec> messages = as_messages(results);
  Task collection =
      root == all_ranks ? all_gather(messages, no_copy) : gather(messages, root, no_copy);
  co_await collection;
}

Task NcclTransport::reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                                   Reduction reduction) {
  const Widened wide(whole_of(blocks), reduction);
  std::vector<Bytes> parts(ranks_);
  std::ranges::transform(blocks, parts.begin(), [&](Bytes block) { return wide.part(block); });
  const Bytes result(wide.place_for(output, parts[rank_]), parts[rank_].size());
  co_await reduce_blocks(parts, result.data(), wide.reduction);
  wide.finish(result, output);
}

Task NcclTransport::reduce_blocks(std::span<const Bytes> blocks, std::byte* output,
                                  Reduction reduction) {
  const auto native = as_nccl(reduction);
  if (!native) return exchange_and_combine(blocks, output, reduction);
  if (std::ranges::all_of(blocks, [&](Bytes block) { return block.size() == blocks[0].size(); })) {
    add(reducing(Kind::reduce_scatter, blocks[0], output, *native));
  } else {
    for (int rank = 0; rank < ranks_; ++rank) {
      std::byte* const to = rank == rank_ ? output : blocks[rank].data();
      add(reducing(Kind::reduce, blocks[rank], to, *native, rank));
    }
  }
  return launch();
}

Task NcclTransport::exchange_and_combine(std::span<const Bytes> blocks, std::byte* output,
                                         Reduction reduction) {
  const std::size_t size = blocks[rank_].size();
  const Block scratch = comm_streams().scratch(size * ranks_);
  std::vector<Bytes> shares(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) shares[rank] = {scratch.data.get() + rank * size, size};
  const std::vector<IoVec> outgoing = as_messages(blocks);
  const std::vector<IoVec> incoming = as_messages(shares);
  const LocalCopy own{shares[rank_].data(), blocks[rank_]};
  co_await all_to_all(outgoing, incoming, own);
  combine_on_gpu(reduction, {output, size}, scratch.data.get(), ranks_, comm_streams().main());
}

}  // namespace cohort::detail::comm
