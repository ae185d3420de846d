#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace cohort::bench {

/// The floor of an all-reduce within a host: a float sum through shared memory with no checks, no
/// deadline and no progress for anyone else. Each rank reduces its own slice.
class Probe {
 public:
  /// Collective. Also holds `count` floats a rank in shared memory.
  explicit Probe(std::size_t count);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  /// Sums ordinary memory, through 128 KiB of staging.
  void sum_staged(std::span<float> data);

  /// Sums the probe's own shared floats where they are.
  void sum_in_place();

 private:
  void meet();
  void sum_slices(std::size_t offset, std::size_t count);

  MPI_Win window_ = MPI_WIN_NULL;
  std::vector<std::byte*> bases_;
  std::size_t count_;
  std::uint64_t round_ = 0;
  std::size_t chunks_ = 0;
  int rank_ = 0;
};

}  // namespace cohort::bench
