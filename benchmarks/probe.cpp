#include "probe.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/os/simd.hpp"

namespace cohort::bench {
namespace {

// A rank's memory: its round number, two staging chunks, then its shared floats.
constexpr std::size_t chunk = (128 << 10) / sizeof(float);
constexpr std::size_t header_bytes = 128;

std::atomic<std::uint64_t>& round_at(std::byte* base) {
  return *reinterpret_cast<std::atomic<std::uint64_t>*>(base);
}

float* floats_at(std::byte* base, std::size_t offset) {
  return reinterpret_cast<float*>(base + header_bytes) + offset;
}

void add(float* to, const float* from, std::size_t count) {
  detail::vectorized([=] {
    COHORT_INDEPENDENT
    for (std::size_t i = 0; i < count; ++i) to[i] += from[i];
  });
}

}  // namespace

Probe::Probe(std::size_t count) : count_(count) {
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::size_t used = header_bytes + (2 * chunk + count) * sizeof(float);
  void* base = nullptr;
  MPI_Win_allocate_shared(static_cast<MPI_Aint>(used + 64), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base,
                          &window_);
  for (int rank = 0; rank < size; ++rank) {
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, rank, &bytes, &unit, &base);
    bases_.push_back(static_cast<std::byte*>(base) + -reinterpret_cast<std::uintptr_t>(base) % 64);
  }
  std::memset(bases_[rank_], 0, used);
  MPI_Barrier(MPI_COMM_WORLD);
}

Probe::~Probe() { MPI_Win_free(&window_); }

void Probe::meet() {
  round_at(bases_[rank_]).store(++round_, std::memory_order_release);
  for (std::byte* base : bases_) {
    while (round_at(base).load(std::memory_order_acquire) < round_) {
    }
  }
}

void Probe::sum_slices(std::size_t offset, std::size_t count) {
  constexpr std::size_t block = 1024;
  const std::size_t end = offset + count * (rank_ + 1) / bases_.size();
  for (std::size_t at = offset + count * rank_ / bases_.size(); at < end; at += block) {
    const std::size_t size = std::min(block, end - at);
    float* const total = floats_at(bases_[rank_], at);
    for (std::byte* base : bases_) {
      if (base != bases_[rank_]) add(total, floats_at(base, at), size);
    }
    for (std::byte* base : bases_) {
      if (base != bases_[rank_]) std::copy_n(total, size, floats_at(base, at));
    }
  }
}

void Probe::sum_staged(std::span<float> data) {
  for (std::size_t at = 0; at < data.size(); at += chunk) {
    const std::size_t size = std::min(chunk, data.size() - at);
    const std::size_t stage = chunks_++ % 2 * chunk;
    std::copy_n(&data[at], size, floats_at(bases_[rank_], stage));
    meet();
    if (size <= 16) {
      // Too little to share out: every rank adds it all, and saves a round.
      for (std::byte* base : bases_) {
        if (base != bases_[rank_]) add(&data[at], floats_at(base, stage), size);
      }
      continue;
    }
    sum_slices(stage, size);
    meet();
    std::copy_n(floats_at(bases_[rank_], stage), size, &data[at]);
  }
}

void Probe::sum_in_place() {
  meet();
  sum_slices(2 * chunk, count_);
  meet();
}

}  // namespace cohort::bench
