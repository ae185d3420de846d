#include "comm/engine/gpu/staged_transport.hpp"

#include <list>
#include <optional>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/gpu/arithmetic.hpp"
#include "comm/transport/gpu/streams.hpp"

namespace cohort::detail::comm {
namespace {

/// Copies, in pinned host memory, of the GPU memory of one call.
class Mirror {
 public:
  enum Flow : std::uint8_t { out = 1, in = 2, both = 3 };

  explicit Mirror(Channel& channel) noexcept : channel_(channel) {}

  Bytes of(Bytes data, Flow flow) {
    if (data.empty()) return {};
    const Block& pinned = copies_.emplace_back(gpu::allocate_pinned(data.size()));
    if ((flow & out) != 0) download(pinned, data, comm_streams().main());
    if ((flow & in) != 0) results_.emplace_back(data, pinned);
    return {pinned.data.get(), data.size()};
  }

  IoVec of(IoVec pieces, Flow flow) {
    std::vector<Bytes>& list = lists_.emplace_back();
    for (const Bytes piece : pieces) list.push_back(of(piece, flow));
    return list;
  }

  /// Stages a message for each rank. This rank's goes in the direction `own`, or is left out if
  /// that is empty.
  std::vector<IoVec> of(std::span<const IoVec> messages, Flow others, std::optional<Flow> own) {
    std::vector<IoVec> all;
    for (const IoVec message : messages) {
      const auto flow = std::ssize(all) == channel_.rank() ? own : others;
      all.push_back(flow ? of(message, *flow) : IoVec());
    }
    return all;
  }

  /// A GPU may be far behind its host, so the ranks run another check before the backend exposes
  /// any memory to MPI.
  Task fill() {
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
    Mirror mirror(channel_);
    const Bytes host = mirror.of(data, Mirror::both);
    co_await through(mirror, backend().all_reduce(host, reduction, weight));
  }

  Task broadcast(IoVec data, int root, std::size_t bucket_bytes) override {
    Mirror mirror(channel_);
    const IoVec host = mirror.of(data, is(root) ? Mirror::out : Mirror::in);
    co_await through(mirror, backend().broadcast(host, root, bucket_bytes));
  }

  Task reduce(Bytes data, Reduction reduction, int root) override {
    Mirror mirror(channel_);
    const Bytes host = mirror.of(data, is(root) ? Mirror::both : Mirror::out);
    co_await through(mirror, backend().reduce(host, reduction, root));
  }

  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    Mirror mirror(channel_);
    Bytes rest = mirror.of(whole_of(blocks), Mirror::out);
    std::vector<Bytes> host;
    for (const Bytes block : blocks) {
      host.push_back(rest.first(block.size()));
      rest = rest.subspan(block.size());
    }
    const Bytes result = mirror.of(Bytes(output, blocks[channel_.rank()].size()), Mirror::in);
    co_await through(mirror, backend().reduce_scatter(host, result.data(), reduction));
  }

  Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own) override {
    copy_on_gpu(own);
    Mirror mirror(channel_);
    const std::vector<IoVec> host = mirror.of(blocks, Mirror::in, Mirror::out);
    co_await through(mirror, backend().all_gather(host));
  }

  Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    copy_on_gpu(own);
    Mirror mirror(channel_);
    const auto host = mirror.of(blocks, Mirror::in, unless(root, Mirror::out));
    co_await through(mirror, backend().gather(host, root));
  }

  Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    copy_on_gpu(own);
    Mirror mirror(channel_);
    const auto host = mirror.of(blocks, Mirror::out, unless(root, Mirror::in));
    co_await through(mirror, backend().scatter(host, root));
  }

  Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                  const LocalCopy& own) override {
    copy_on_gpu(own);
    Mirror mirror(channel_);
    const auto sent = mirror.of(outgoing, Mirror::out, std::nullopt);
    const auto received = mirror.of(incoming, Mirror::in, std::nullopt);
    co_await through(mirror, backend().all_to_all(sent, received));
  }

 private:
  static Task through(Mirror& mirror, Task move) {
    co_await mirror.fill();
    co_await move;
    mirror.write_back();
  }

  Backend& backend() const noexcept { return channel_.backend(); }
  bool is(int rank) const noexcept { return channel_.rank() == rank; }
  std::optional<Mirror::Flow> unless(int rank, Mirror::Flow flow) const noexcept {
    return is(rank) ? std::nullopt : std::optional(flow);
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
    if (reduction.op < ReduceOp::logical_and) return done({output, blocks[0]});
    combine_on_gpu(reduction, {output, blocks[0].size()}, blocks[0].data(), 1,
                   comm_streams().main());
    return {};
  }
  Task broadcast(IoVec /*data*/, int /*root*/, std::size_t /*bucket_bytes*/) override { return {}; }
  Task all_gather(std::span<const IoVec> /*blocks*/, const LocalCopy& own) override {
    return done(own);
  }
  Task gather(std::span<const IoVec> /*blocks*/, int /*root*/, const LocalCopy& own) override {
    return done(own);
  }
  Task scatter(std::span<const IoVec> /*blocks*/, int /*root*/, const LocalCopy& own) override {
    return done(own);
  }
  Task all_to_all(std::span<const IoVec> /*outgoing*/, std::span<const IoVec> /*incoming*/,
                  const LocalCopy& own) override {
    return done(own);
  }

 private:
  static Task done(const LocalCopy& own) {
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
