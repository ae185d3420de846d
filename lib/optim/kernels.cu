#include <vector>

#include "optim/norm_kernels.hpp"
#include "optim/rules.hpp"
#include "tensor/row_reduction.cuh"

namespace cohort {
namespace kernels {
namespace {

/// Each block folds one chunk of one array, and each later phase halves the partial results.
template <class T>
struct ChunkNorms {
  using Table = detail::gpu::RunTable<1, 32 * block_threads>;
  struct Shared {
    double totals[block_threads];
  };

  Table table;
  PowerSum sum;
  double* out;

  COHORT_HOST_DEVICE static constexpr int phases() { return std::bit_width(0U + block_threads); }

  COHORT_HOST_DEVICE void operator()(detail::gpu::Thread thread, int phase, Shared& shared) const {
    const int active = block_threads >> phase;
    if (thread.lane >= active) return;
    double total = 0;
    if (phase == 0) {
      const auto chunk = table.chunk_of(thread.block);
      const auto* values = reinterpret_cast<const T*>(chunk.entry.data[0]);
      for (std::int64_t i = chunk.begin + thread.lane; i < chunk.end; i += block_threads) {
        total = sum.merge(total, sum.term(values[i]));
      }
    } else {
      total = sum.merge(shared.totals[thread.lane], shared.totals[thread.lane + active]);
    }
    shared.totals[thread.lane] = total;
    if (active == 1) out[thread.block] = total;
  }
};

template <class T>
std::vector<ChunkNorms<T>> plan_chunks(std::span<const detail::gpu::ContiguousOperands> runs,
                                       PowerSum sum, std::int64_t& chunks) {
  std::vector<ChunkNorms<T>> launches;
  while (!runs.empty()) {
    launches.push_back({typename ChunkNorms<T>::Table(runs), sum, nullptr});
    chunks += launches.back().table.blocks;
  }
  return launches;
}

template <class T>
void launch_chunks(Stream stream, std::vector<ChunkNorms<T>>& launches, double*& out) {
  for (ChunkNorms<T>& kernel : launches) {
    kernel.out = out;
    detail::gpu::launch(stream, kernel.table.blocks, kernel);
    out += kernel.table.blocks;
  }
}

}  // namespace

void norm_on_gpu(Stream stream, const PowerSum& sum,
                 std::span<const detail::gpu::ContiguousOperands> floats,
                 std::span<const detail::gpu::ContiguousOperands> doubles, double* out) {
  std::int64_t chunks = 0;
  auto narrow = plan_chunks<float>(floats, sum, chunks);
  auto wide = plan_chunks<double>(doubles, sum, chunks);
  const Block scratch = detail::gpu::allocate(chunks * sizeof(double), stream);
  auto* const totals = reinterpret_cast<double*>(scratch.data.get());
  double* next = totals;
  launch_chunks(stream, narrow, next);
  launch_chunks(stream, wide, next);
  DeviceReduction<PowerSum, double, double>::run(stream, sum, out, totals, {1, chunks, 1});
}

}  // namespace kernels

namespace gpu = detail::gpu;
using namespace kernels;

template struct gpu::Map<gpu::Typed<ClipFactor, double, const double>>;

#define COHORT_UPDATE_KERNELS(...)                      \
  template struct gpu::Map<gpu::Typed<__VA_ARGS__>>;    \
  template struct gpu::RowMap<gpu::Typed<__VA_ARGS__>>; \
  template struct gpu::MultiMap<gpu::Typed<__VA_ARGS__>>
#define COHORT_REAL_KERNELS(T)                          \
  COHORT_UPDATE_KERNELS(SgdRule<T>, T, const T);        \
  COHORT_UPDATE_KERNELS(SgdRule<T>, T, const T, T);     \
  COHORT_UPDATE_KERNELS(AdagradRule<T>, T, const T, T); \
  COHORT_UPDATE_KERNELS(AdamRule<T>, T, const T, T, T); \
  COHORT_UPDATE_KERNELS(AdamRule<T>, T, const T, T, T, T)
COHORT_REAL_KERNELS(float);
COHORT_REAL_KERNELS(double);

}  // namespace cohort
