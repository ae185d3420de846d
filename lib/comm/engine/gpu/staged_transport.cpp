#include "comm/engine/gpu/staged_transport.hpp"

#include <list>
#include <optional>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/gpu/arithmetic.hpp"
#include "comm/transport/gpu/streams.hpp"

namespace cohort::detail::comm {
namespace {

/// Copies, in pinned host memory, of the GPU memory of one call.
class PinnedCopies {
 public:
  enum Direction : std::uint8_t { out = 1, in = 2, both = 3 };

  explicit PinnedCopies(Channel& channel) noexcept : channel_(channel) {}

  Bytes of(Bytes data, Direction direction) {
    if (data.empty()) return {};
    const Block& pinned = copies_.emplace_back(gpu::allocate_pinned(data.size()));
    if ((direction & out) != 0) download(pinned, data, comm_streams().main());
    if ((direction & in) != 0) results_.emplace_back(data, pinned);
    return {pinned.data.get(), data.size()};
  }

  IoVec of(IoVec pieces, Direction direction) {
    std::vector<Bytes>& list = lists_.emplace_back();
    for (const Bytes piece : pieces) list.push_back(of(piece, direction));
    return list;
  }

  /// Stages a message for each rank. This rank's goes in the direction `own`, or is left out if
  /// that is empty.
  std::vector<IoVec> of(std::span<const IoVec> messages, Direction others,
                        std::optional<Direction> own) {
    std::vector<IoVec> all;
    for (const IoVec message : messages) {
      const auto direction = std::ssize(all) == channel_.rank() ? own : others;
      all.push_back(direction ? of(message, *direction) : IoVec());
    }
    return all;
  }

  /// A GPU may be far behind its host, so the ranks run another check before the backend exposes
  /// any memory to MPI.
  Task await_downloads() {
    co_await catch_up_with(comm_streams().main());
    CollectiveCheck check(channel_, "staging through host memory");
    co_await check.compare([] { return std::string(); });
  }

  void write_back() const {
    for (const auto& [data, pinned] : results_) upload(data, pinned, comm_streams().main());
  }

 private:
  Channel& channel_;
  std::vector<Block> copies_;
  std::vector<std::pair<Bytes, Block>> results_;
  std::list<std::vector<Bytes>> lists_;
};

class StagedTransport final : public Transport {
 public:
  explicit StagedTransport(Channel& channel) noexcept : channel_(channel) {}

  Task all_reduce(Bytes data, Reduction reduction, double weight) override {
    PinnedCopies pinned(channel_);
    const Bytes host = pinned.of(data, PinnedCopies::both);
    co_await run_staged(pinned, backend().all_reduce(host, reduction, weight));
  }

  Task broadcast(IoVec data, int root, std::size_t bucket_bytes) override {
    PinnedCopies pinned(channel_);
    const IoVec host = pinned.of(data, is(root) ? PinnedCopies::out : PinnedCopies::in);
    co_await run_staged(pinned, backend().broadcast(host, root, bucket_bytes));
  }

  Task reduce(Bytes data, Reduction reduction, int root) override {
    PinnedCopies pinned(channel_);
    const Bytes host = pinned.of(data, is(root) ? PinnedCopies::both : PinnedCopies::out);
    co_await run_staged(pinned, backend().reduce(host, reduction, root));
  }

  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    PinnedCopies pinned(channel_);
    Bytes rest = pinned.of(whole_of(blocks), PinnedCopies::out);
    std::vector<Bytes> host;
    for (const Bytes block : blocks) {
      host.push_back(rest.first(block.size()));
      rest = rest.subspan(block.size());
    }
    const Bytes result = pinned.of(Bytes(output, blocks[channel_.rank()].size()), PinnedCopies::in);
    co_await run_staged(pinned, backend().reduce_scatter(host, result.data(), reduction));
  }

  Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own) override {
    copy_on_gpu(own);
    PinnedCopies pinned(channel_);
    const std::vector<IoVec> host = pinned.of(blocks, PinnedCopies::in, PinnedCopies::out);
    co_await run_staged(pinned, backend().all_gather(host));
  }

  Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    copy_on_gpu(own);
    PinnedCopies pinned(channel_);
    const auto host = pinned.of(blocks, PinnedCopies::in, unless(root, PinnedCopies::out));
    co_await run_staged(pinned, backend().gather(host, root));
  }

  Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    copy_on_gpu(own);
    PinnedCopies pinned(channel_);
    const auto host = pinned.of(blocks, PinnedCopies::out, unless(root, PinnedCopies::in));
    co_await run_staged(pinned, backend().scatter(host, root));
  }

  Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                  const LocalCopy& own) override {
    copy_on_gpu(own);
    PinnedCopies pinned(channel_);
    const auto sent = pinned.of(outgoing, PinnedCopies::out, std::nullopt);
    const auto received = pinned.of(incoming, PinnedCopies::in, std::nullopt);
    co_await run_staged(pinned, backend().all_to_all(sent, received));
  }

 private:
  static Task run_staged(PinnedCopies& pinned, Task move) {
    co_await pinned.await_downloads();
    co_await move;
    pinned.write_back();
  }

  Backend& backend() const noexcept { return channel_.backend(); }
  bool is(int rank) const noexcept { return channel_.rank() == rank; }
  std::optional<PinnedCopies::Direction> unless(int rank,
                                                PinnedCopies::Direction direction) const noexcept {
    return is(rank) ? std::nullopt : std::optional(direction);
  }

  Channel& channel_;
};

class SoloTransport final : public Transport {
 public:
  Task all_reduce(Bytes data, Reduction reduction, double /*weight*/) override {
    return reduce_scatter({&data, 1}, data.data(), reduction);
  }
  Task reduce(Bytes data, Reduction reduction, int /*root*/) override {
    return all_reduce(data, reduction, 1);
  }
  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    if (reduction.op < ReduceOp::logical_and) return copy_own({output, blocks[0]});
    combine_on_gpu(reduction, {output, blocks[0].size()}, blocks[0].data(), 1,
                   comm_streams().main());
    return {};
  }
  Task broadcast(IoVec /*data*/, int /*root*/, std::size_t /*bucket_bytes*/) override { return {}; }
  Task all_gather(std::span<const IoVec> /*blocks*/, const LocalCopy& own) override {
    return copy_own(own);
  }
  Task gather(std::span<const IoVec> /*blocks*/, int /*root*/, const LocalCopy& own) override {
    return copy_own(own);
  }
  Task scatter(std::span<const IoVec> /*blocks*/, int /*root*/, const LocalCopy& own) override {
    return copy_own(own);
  }
  Task all_to_all(std::span<const IoVec> /*outgoing*/, std::span<const IoVec> /*incoming*/,
                  const LocalCopy& own) override {
    return copy_own(own);
  }

 private:
  static Task copy_own(const LocalCopy& own) {
    copy_on_gpu(own);
    return {};
  }
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(Channel& channel) {
  return std::make_unique<StagedTransport>(channel);
}

std::unique_ptr<Transport> make_solo_transport() { return std::make_unique<SoloTransport>(); }

}  // namespace cohort::detail::comm
