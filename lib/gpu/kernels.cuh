#pragma once

#include <array>

#include "gpu/kernel.hpp"
#include "launch.cuh"  // The backend's: the build puts its folder on the include path.

/// Keeps nvcc from unrolling a loop that mostly runs once, which would cost registers.
#ifdef __CUDACC__
#define COHORT_ROLLED _Pragma("unroll 1")
#else
#define COHORT_ROLLED
#endif

namespace cohort::detail::gpu {

/// The base of a kernel whose threads do not cooperate.
struct Independent {
  struct Shared {};
  COHORT_HOST_DEVICE static constexpr int phases() { return 1; }
};

/// Neighbouring threads take neighbouring indices, so their accesses coalesce.
template <class Body>
struct ForEachKernel : Independent {
  std::int64_t count;
  Body body;

  COHORT_HOST_DEVICE void operator()(Thread thread, int /*phase*/, Shared& /*shared*/) const {
    const std::int64_t index = thread.block * block_threads + thread.lane;
    if (index < count) body(index);
  }
};

template <class Body>
void ForEach<Body>::run(Stream stream, std::int64_t count, const Body& body) {
  launch(stream, divide_up(count, block_threads), ForEachKernel<Body>{{}, count, body});
}

/// Sets `at` to the elements with this index in row-major order. A flat walk needs no division.
template <std::size_t N>
COHORT_HOST_DEVICE void locate(const Walk& walk, std::int64_t index, std::byte* (&at)[N]) {
  for (std::size_t i = 0; i < N; ++i) at[i] = walk.data[i];
  COHORT_ROLLED
  for (std::size_t level = 0; level < walk.nest.depth; ++level) {
    const Axis& axis = walk.nest.axes[level];
    const std::int64_t outer = level + 1 < walk.nest.depth ? index / axis.extent : 0;
    const std::int64_t position = index - outer * axis.extent;
    for (std::size_t i = 0; i < N; ++i) at[i] += position * axis.steps[i];
    index = outer;
  }
}

template <class Body>
struct AtElement {
  Walk walk;
  Body body;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    std::byte* at[Body::operands];
    locate(walk, index, at);
    body(at);
  }
};

template <class Body>
void Map<Body>::run(Stream stream, const Walk& walk, const Body& body) {
  for_each(stream, walk.count, AtElement<Body>{walk, body});
}

template <class Body>
struct AtRowElement {
  Walk row;
  RowChoice choice;
  Body body;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    const std::int64_t entry = index / choice.width;
    const std::int64_t number = choice.numbers[entry];
    if (number < 0 || number >= choice.rows) return;
    std::byte* at[Body::operands];
    locate(row, index - entry * choice.width, at);
    for (std::size_t i = 0; i < Body::operands; ++i) {
      at[i] += (i == 1 ? entry : number) * choice.pitches[i];
    }
    body(at);
  }
};

template <class Body>
void RowMap<Body>::run(Stream stream, const Walk& row, const RowChoice& choice, std::int64_t count,
                       const Body& body) {
  for_each(stream, count * choice.width, AtRowElement<Body>{row, choice, body});
}

/// Runs of N operands, cut into chunks of which each block takes one. It travels as a kernel's
/// parameter, so a launch needs no copy to the device.
template <std::size_t N, std::int64_t ChunkSize>
struct RunTable {
  struct Entry {
    std::array<std::byte*, N> data;
    std::int64_t count;
    std::int64_t first_block;
  };

  /// The elements `begin` to `end` - 1 of `entry`.
  struct Chunk {
    const Entry& entry;
    std::int64_t begin;
    std::int64_t end;
  };

  std::array<Entry, 3840 / sizeof(Entry)> entries{};
  std::int64_t size = 0;
  std::int64_t blocks = 0;

  /// Takes runs from the front of `runs`, as many as fit.
  explicit RunTable(std::span<const ContiguousOperands>& runs) {
    for (; !runs.empty() && size < std::ssize(entries); runs = runs.subspan(1)) {
      const ContiguousOperands& run = runs.front();
      if (run.count == 0) continue;
      Entry& entry = entries[size++];
      for (std::size_t i = 0; i < N; ++i) entry.data[i] = run.data[i];
      entry.count = run.count;
      entry.first_block = blocks;
      blocks += divide_up(run.count, ChunkSize);
    }
  }

  COHORT_HOST_DEVICE Chunk chunk_of(std::int64_t block) const {
    int low = 0;
    for (int high = static_cast<int>(size); high - low > 1;) {
      const int middle = (low + high) / 2;
      (entries[middle].first_block <= block ? low : high) = middle;
    }
    const Entry& entry = entries[low];
    const std::int64_t begin = (block - entry.first_block) * ChunkSize;
    return {entry, begin, entry.count - begin < ChunkSize ? entry.count : begin + ChunkSize};
  }
};

template <class Body>
struct MultiMapKernel : Independent {
  using Table = RunTable<Body::operands, 8 * block_threads>;
  Table table;
  Body body;

  COHORT_HOST_DEVICE void operator()(Thread thread, int /*phase*/, Shared& /*shared*/) const {
    const auto chunk = table.chunk_of(thread.block);
    for (std::int64_t index = chunk.begin + thread.lane; index < chunk.end;
         index += block_threads) {
      std::byte* at[Body::operands];
      for (std::size_t i = 0; i < Body::operands; ++i) {
        at[i] = chunk.entry.data[i] + index * body.width(i);
      }
      body(at);
    }
  }
};

template <class Body>
void MultiMap<Body>::run(Stream stream, std::span<const ContiguousOperands> runs,
                         const Body& body) {
  using Kernel = MultiMapKernel<Body>;
  while (!runs.empty()) {
    const Kernel kernel{{}, typename Kernel::Table(runs), body};
    launch(stream, kernel.table.blocks, kernel);
  }
}

}  // namespace cohort::detail::gpu
