// The collectives that only move bytes. NCCL has no uneven forms, so those are groups of calls.

#include "comm/transport/gpu/nccl_transport.hpp"
#include "comm/transport/gpu/streams.hpp"

namespace cohort::detail::comm {

using Kind = NcclCall::Kind;

void NcclTransport::add(const NcclCall& call) {
  if (call.count > 0) calls_.push_back(call);
}

void NcclTransport::add_each(Kind kind, IoVec pieces, int rank) {
  for (const Bytes piece : pieces) add({kind, piece.data(), piece.data(), piece.size(), rank});
}

Task NcclTransport::launch() {
  ++communicator_->position;
  if (calls_.empty()) co_return;
  comm_streams().launch(communicator_, calls_);
  calls_.clear();
  co_await until([this] { return communicator_->is_settled(); });
}

Task NcclTransport::broadcast(IoVec data, int root, std::size_t /*bucket_bytes*/) {
  add_each(Kind::broadcast, data, root);
  co_await launch();
}

Task NcclTransport::all_gather(std::span<const IoVec> blocks, const LocalCopy& own) {
  const bool even = std::ranges::all_of(blocks, [&](IoVec block) {
    return block.size() == 1 && block[0].size() == blocks[0][0].size();
  });
  if (even) {
    // Equal blocks of one piece are always parts of one array.
    const Bytes mine = blocks[rank_][0];
    std::byte* const place = own.to != nullptr ? own.to : mine.data();
    add({Kind::all_gather, mine.data(), place - rank_ * mine.size(), mine.size()});
  } else {
    copy_on_gpu(own);
    for (int rank = 0; rank < ranks_; ++rank) add_each(Kind::broadcast, blocks[rank], rank);
  }
  co_await launch();
}

Task NcclTransport::gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) {
  copy_on_gpu(own);
  if (rank_ != root) add_each(Kind::send, blocks[rank_], root);
  for (int rank = 0; rank < ranks_ && rank_ == root; ++rank) {
    if (rank != root) add_each(Kind::receive, blocks[rank], rank);
  }
  co_await launch();
}

Task NcclTransport::scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) {
  copy_on_gpu(own);
  if (rank_ != root) add_each(Kind::receive, blocks[rank_], root);
  for (int rank = 0; rank < ranks_ && rank_ == root; ++rank) {
    if (rank != root) add_each(Kind::send, blocks[rank], rank);
  }
  co_await launch();
}

Task NcclTransport::all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                               const LocalCopy& own) {
  copy_on_gpu(own);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (rank == rank_) continue;
    add_each(Kind::send, outgoing[rank], rank);
    add_each(Kind::receive, incoming[rank], rank);
  }
  co_await launch();
}

}  // namespace cohort::detail::comm
