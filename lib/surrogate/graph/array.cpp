#include "surrogate/graph/array.hpp"

#include <cstring>

namespace cohort::detail::surrogate {
namespace {

template <class T>
T element_at(const void* data, std::int64_t index) noexcept {
  T value{};
  std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(data) + index * sizeof(T),
              sizeof(T));
  return value;
}

}  // namespace

Array::Array(std::vector<double> values) : size_(std::ssize(values)) {
  const auto owner = std::make_shared<const std::vector<double>>(std::move(values));
  data_ = std::shared_ptr<const void>(owner, owner->data());
}

double Array::operator[](std::int64_t index) const noexcept {
  if (stored_rows_ > 0) {
    index = index % stored_rows_ * (size_ / stored_rows_) + index / stored_rows_;
  }
  const void* const data = data_.get();
  switch (dtype_) {
    case DType::float32: return element_at<float>(data, index);
    case DType::float64: return element_at<double>(data, index);
    case DType::float16: return static_cast<float>(element_at<Float16>(data, index));
    case DType::bfloat16: return static_cast<float>(element_at<BFloat16>(data, index));
    case DType::int8: return element_at<std::int8_t>(data, index);
    case DType::uint8: return element_at<std::uint8_t>(data, index);
    case DType::int16: return element_at<std::int16_t>(data, index);
    case DType::uint16: return element_at<std::uint16_t>(data, index);
    case DType::int32: return element_at<std::int32_t>(data, index);
    case DType::uint32: return element_at<std::uint32_t>(data, index);
    case DType::int64: return static_cast<double>(element_at<std::int64_t>(data, index));
    case DType::uint64: return static_cast<double>(element_at<std::uint64_t>(data, index));
    default: return element_at<std::uint8_t>(data, index) != 0 ? 1 : 0;
  }
}

std::vector<double> Array::to_vector() const {
  std::vector<double> values(static_cast<std::size_t>(size_));
  for (std::int64_t i = 0; i < size_; ++i) values[i] = (*this)[i];
  return values;
}

Array Array::transposed(std::int64_t rows) const {
  if (stored_rows_ * rows == size_) return as_stored();
  Array result = stored_rows_ > 0 ? Array(to_vector()) : *this;
  result.stored_rows_ = rows;
  return result;
}

}  // namespace cohort::detail::surrogate
