#pragma once

#include <bit>
#include <cstdint>

namespace cohort {

// The conversions select between precomputed results instead of branching, so loops vectorise.

/// IEEE binary16, for storage and communication. Arithmetic goes through `float`.
class Float16 {
 public:
  Float16() = default;

  /// Rounds to nearest, ties to even.
  constexpr explicit Float16(float value) noexcept : bits_(narrow(value)) {}

  constexpr operator float() const noexcept {
    const std::uint32_t sign = (bits_ & 0x8000U) << 16;
    const std::uint32_t magnitude = bits_ & 0x7fffU;
    const std::uint32_t normal = (magnitude << 13) + (112U << 23);
    const std::uint32_t special = (magnitude << 13) | 0x7f800000U;
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const std::uint32_t finite = magnitude < 0x400U ? subnormal : normal;
    return std::bit_cast<float>(sign | (magnitude >= 0x7c00U ? special : finite));
  }

 private:
  static constexpr std::uint16_t narrow(float value) noexcept {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7fffffffU;
    // Beside 0.5, a float's last place is worth one subnormal step, so the addition rounds for us.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    const std::uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    const std::uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
    return static_cast<std::uint16_t>((bits >> 16 & 0x8000U) |
                                      (magnitude >= (143U << 23) ? special : finite));
  }

  std::uint16_t bits_;
};

/// The upper half of a `float`, for storage and communication. Arithmetic goes through `float`.
class BFloat16 {
 public:
  BFloat16() = default;

  /// Rounds to nearest, ties to even.
  constexpr explicit BFloat16(float value) noexcept : bits_(narrow(value)) {}

  constexpr operator float() const noexcept {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits_) << 16);
  }

 private:
  static constexpr std::uint16_t narrow(float value) noexcept {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return static_cast<std::uint16_t>(
        (nan ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
  }

  std::uint16_t bits_;
};

}  // namespace cohort
