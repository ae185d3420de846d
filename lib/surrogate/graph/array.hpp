#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <cohort/core/dims.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort::detail::surrogate {

/// Immutable numbers of any real dtype. They stay where they were loaded, aligned or not, so that
/// weights are copied only when they are packed.
class Array {
 public:
  Array() = default;
  /// `data` keeps its owner alive.
  Array(std::shared_ptr<const void> data, DType dtype, std::int64_t size) noexcept
      : data_(std::move(data)), size_(size), dtype_(dtype) {}
  explicit Array(std::vector<double> values);

  std::int64_t size() const noexcept { return size_; }
  double operator[](std::int64_t index) const noexcept;
  std::vector<double> to_vector() const;

  /// The transpose of these numbers, taken as a matrix of `rows` rows. It shares their memory.
  Array transposed(std::int64_t rows) const;

  /// The rows of the matrix that this is the transpose of, or 0 if it is as it was loaded.
  std::int64_t stored_rows() const noexcept { return stored_rows_; }
  Array as_stored() const noexcept { return {data_, dtype_, size_}; }

  /// Equal for arrays that share their memory.
  const void* identity() const noexcept { return data_.get(); }

 private:
  std::shared_ptr<const void> data_;
  std::int64_t size_ = 0;
  std::int64_t stored_rows_ = 0;
  DType dtype_ = DType::float64;
};

}  // namespace cohort::detail::surrogate
