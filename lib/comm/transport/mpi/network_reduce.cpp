#include "comm/transport/mpi/accumulation.hpp"
#include "comm/transport/mpi/network.hpp"
#include "comm/transport/mpi/reducing_exchange.hpp"

namespace cohort::detail::comm {
namespace {

/// P - 1 steps, in each of which a rank sends one block to its owner. Each byte moves once.
Task scatter_pairwise(Link& link, std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) {
  Accumulation kept(reduction);
  Accumulation sent(reduction);
  const std::size_t window = kept.window_bytes();
  const std::size_t longest = std::ranges::max(blocks, {}, &Bytes::size).size();
  for (std::size_t at = 0; at < longest; at += window) {
    Bytes partial = kept.widen(clip(blocks[link.rank], at, window));
    std::byte* const result = partial.empty() ? nullptr : output + at;
    for (int distance = 1; distance < link.size; ++distance) {
      const int destination = (link.rank + distance) % link.size;
      const ReducingStep step{sent.widen(clip(blocks[destination], at, window)), destination,
                              partial, (link.rank - distance + link.size) % link.size,
                              kept.widens() ? partial.data() : result};
      co_await exchange_and_reduce(link, kept.reduction().partial(), step);
      partial = Bytes(step.result, partial.size());
    }
    if (reduction.divisor != 1) reduce_alone(kept.reduction(), partial);
    kept.narrow(partial, result);
  }
}

/// Twice the bytes, but log P rounds for each window.
Task scatter_by_all_reduce(Network& network, std::span<const Bytes> blocks, std::byte* output,
                           Reduction reduction) {
  const Bytes all(blocks.front().data(), blocks.back().data() + blocks.back().size());
  const Bytes mine = blocks[network.link.rank];
  const auto begin = static_cast<std::size_t>(mine.data() - all.data());
  const std::size_t window = Accumulation(reduction).window_bytes();
  const Block scratch = host_pool().allocate(std::min(all.size(), window));
  for (std::size_t at = 0; at < all.size(); at += window) {
    const Bytes copy(scratch.data.get(), clip(all, at, window).size());
    copy_bytes(copy.data(), all.data() + at, copy.size());
    co_await network_all_reduce(network, copy, reduction, 1);
    const std::size_t from = std::max(at, begin);
    const std::size_t to = std::min(at + copy.size(), begin + mine.size());
    if (from < to) copy_bytes(output + (from - begin), copy.data() + (from - at), to - from);
  }
}

}  // namespace

// A binomial tree, a window at a time, so that inner ranks need little scratch.
Task network_reduce(Link& link, Bytes data, Reduction reduction, int root) {
  Accumulation accumulation(reduction);
  const int place = (link.rank - root + link.size) % link.size;
  const Reduction stepwise = accumulation.reduction().partial();
  for (std::size_t at = 0; at < data.size(); at += accumulation.window_bytes()) {
    const Bytes window = clip(data, at, accumulation.window_bytes());
    Bytes partial = accumulation.widen(window);
    int distance = 1;
    for (; distance < link.size && (place & distance) == 0; distance *= 2) {
      if (place + distance >= link.size) continue;
      const Bytes total = place == 0 ? partial : accumulation.scratch_for(window);
      const ReducingStep take{
          .own = partial, .source = (link.rank + distance) % link.size, .result = total.data()};
      co_await exchange_and_reduce(link, stepwise, take);
      partial = total;
    }
    if (place == 0) {
      if (reduction.divisor != 1) reduce_alone(accumulation.reduction(), partial);
      accumulation.narrow(partial, window.data());
    } else {
      const ReducingStep pass_on{.outgoing = partial,
                                 .destination = (link.rank - distance + link.size) % link.size};
      co_await exchange_and_reduce(link, stepwise, pass_on);
    }
  }
}

Task network_reduce_scatter(Network& network, std::span<const Bytes> blocks, std::byte* output,
                            Reduction reduction) {
  // With many ranks and small blocks, P steps would be all latency.
  constexpr std::size_t small_block = 32 << 10;
  const auto total =
      static_cast<std::size_t>(blocks.back().data() - blocks.front().data()) + blocks.back().size();
  if (blocks.size() > 4 && total < blocks.size() * small_block) {
    return scatter_by_all_reduce(network, blocks, output, reduction);
  }
  return scatter_pairwise(network.link, blocks, output, reduction);
}

}  // namespace cohort::detail::comm
