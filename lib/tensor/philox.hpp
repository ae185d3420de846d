#pragma once

#include <cstdint>

#include <cohort/core/device.hpp>
#include <cohort/tensor/random.hpp>

namespace cohort::kernels {

struct RandomBits {
  std::uint64_t low;
  std::uint64_t high;
};

/// Philox 4x32-10 (Salmon et al., SC11), keyed by the seed and counting position, then stream.
COHORT_HOST_DEVICE inline RandomBits philox(const Generator::State& state) {
  auto c0 = static_cast<std::uint32_t>(state.position);
  auto c1 = static_cast<std::uint32_t>(state.position >> 32);
  auto c2 = static_cast<std::uint32_t>(state.stream);
  auto c3 = static_cast<std::uint32_t>(state.stream >> 32);
  auto k0 = static_cast<std::uint32_t>(state.seed);
  auto k1 = static_cast<std::uint32_t>(state.seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * c0;
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * c2;
    c0 = static_cast<std::uint32_t>(second >> 32) ^ c1 ^ k0;
    c1 = static_cast<std::uint32_t>(second);
    c2 = static_cast<std::uint32_t>(first >> 32) ^ c3 ^ k1;
    c3 = static_cast<std::uint32_t>(first);
    k0 += 0x9e3779b9;
    k1 += 0xbb67ae85;
  }
  return {std::uint64_t{c1} << 32 | c0, std::uint64_t{c3} << 32 | c2};
}

}  // namespace cohort::kernels
