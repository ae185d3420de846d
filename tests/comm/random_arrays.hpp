#pragma once

#include <complex>
#include <cstdint>
#include <random>
#include <vector>

#include <cohort/comm/comm.hpp>

namespace cohort::test {

/// Holds any element of these tests exactly, so references need no code for each dtype.
using Value = std::complex<double>;
using Values = std::vector<Value>;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// From 0 to `bound` - 1.
  std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(bound));
  }
  bool chance(int one_in) { return below(one_in) == 0; }
  DType dtype() { return static_cast<DType>(below(detail::dtype_count)); }

  /// Mostly small, but also past every threshold at which the algorithms change.
  std::int64_t count();

  /// A reduction that `dtype` supports.
  ReduceOp op(DType dtype);

 private:
  std::mt19937_64 engine_;
};

/// Small whole numbers, which depend on nothing but the arguments.
Values sample_values(std::uint64_t seed, int rank, DType dtype, std::int64_t count);

/// The reduction of the ranks' values, in plain serial arithmetic, rounded to `dtype`.
Values serial_reduction(const std::vector<Values>& ranks, DType dtype, ReduceOp op);

/// An array of a random shape with random strides, among bytes that must never change. It lives
/// on the tested device.
class RandomArray {
 public:
  RandomArray(Dice& dice, DType dtype, const Values& values);
  RandomArray(Dice& dice, DType dtype, std::int64_t count)
      : RandomArray(dice, dtype, Values(count, 1)) {}

  const View& view() const { return view_; }

  /// Whether it holds `expected`, and the bytes around it are intact.
  bool holds(const Values& expected) const;

 private:
  std::vector<std::byte> image(const Values& values) const;

  Tensor memory_;
  std::int64_t origin_ = 0;  ///< Of the first element, in elements.
  View view_;
};

}  // namespace cohort::test
