#include "comm/random_arrays.hpp"

#include <algorithm>
#include <cstring>

#include "core/array/dispatch.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

template <class T>
T element_of(Value value) {
  if constexpr (is_complex(dtype_of<T>)) {
    return T(value + Value(0, 0));  // The sign of a zero depends on the order of a product.
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::int64_t>(value.real()));
  } else if constexpr (std::is_same_v<T, double>) {
    return value.real();
  } else {
    return T(static_cast<float>(value.real()));
  }
}

Value combine(Value a, Value b, ReduceOp op) {
  const auto x = static_cast<std::int64_t>(a.real());
  const auto y = static_cast<std::int64_t>(b.real());
  const auto whole = [](std::int64_t number) { return Value(static_cast<double>(number)); };
  switch (op) {
    case ReduceOp::product: return a.imag() == 0 && b.imag() == 0 ? a.real() * b.real() : a * b;
    case ReduceOp::min: return whole(std::min(x, y));
    case ReduceOp::max: return whole(std::max(x, y));
    case ReduceOp::bit_and: return whole(x & y);
    case ReduceOp::bit_or: return whole(x | y);
    case ReduceOp::bit_xor: return whole(x ^ y);
    case ReduceOp::logical_and: return whole(x != 0 && y != 0 ? 1 : 0);
    case ReduceOp::logical_or: return whole(x != 0 || y != 0 ? 1 : 0);
    case ReduceOp::logical_xor: return whole((x != 0) != (y != 0) ? 1 : 0);
    default: return a + b;
  }
}

}  // namespace

std::int64_t Dice::count() {
  const std::int64_t kind = below(20);
  if (kind == 0) return 0;
  if (kind < 10) return 1 + below(40);
  return kind < 18 ? below(6000) : below(70000);
}

ReduceOp Dice::op(DType dtype) {
  while (true) {
    const auto op = static_cast<ReduceOp>(below(11));
    const bool ordered = op == ReduceOp::min || op == ReduceOp::max;
    if (op >= ReduceOp::bit_and && (is_floating(dtype) || is_complex(dtype))) continue;
    if ((ordered && is_complex(dtype)) || (op == ReduceOp::average && dtype == DType::boolean))
      continue;
    return op;
  }
}

Values sample_values(std::uint64_t seed, int rank, DType dtype, std::int64_t count) {
  std::minstd_rand engine(seed * 1000 + rank + 1);
  const auto next = [&] {
    const auto draw = static_cast<int>(engine() >> 8);
    if (dtype == DType::boolean) return draw % 2;
    // No zeros among floats: their signs would depend on the order of the arithmetic.
    if (!is_integer(dtype)) return (draw % 2 + 1) * (draw / 2 % 2 == 0 ? 1 : -1);
    return is_unsigned(dtype) ? draw % 4 : draw % 5 - 2;
  };
  Values values(count);
  for (Value& value : values) {
    value.real(next());
    if (is_complex(dtype)) value.imag(next());
  }
  return values;
}

Values serial_reduction(const std::vector<Values>& ranks, DType dtype, ReduceOp op) {
  Values result = ranks.front();
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (op >= ReduceOp::logical_and) result[i] = combine(result[i], 0, ReduceOp::logical_or);
    for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
      result[i] = combine(result[i], ranks[rank][i], op);
    }
    if (op == ReduceOp::average) result[i] /= static_cast<double>(ranks.size());
    if (dtype == DType::boolean) result[i] = result[i].real() != 0 ? 1 : 0;
  }
  return result;
}

RandomArray::RandomArray(Dice& dice, DType dtype, const Values& values) {
  const auto count = static_cast<std::int64_t>(values.size());
  // Shaped arrays must match between ranks, so the dtype gives their rows a length. Any may be
  // flat.
  std::int64_t columns = 2 + static_cast<int>(dtype) % 2;
  if (count == 0 || count % columns != 0 || dice.chance(4))
    columns = count == 0 || dice.chance(2) ? count : 1;
  const std::int64_t rows = columns == 0 ? 1 : count / columns;
  Strides strides{columns, 1};
  switch (dice.below(8)) {
    case 0: strides = {1, rows}; break;
    case 1: strides = {2 * columns + 3, 2}; break;
    case 2: strides = {columns + 1, -1}; break;
    default: break;
  }
  const std::int64_t reach = (rows - 1) * strides[0] + columns * std::abs(strides[1]);
  origin_ = 1 + (strides[1] < 0 ? columns : 0);
  const std::size_t width = size_of(dtype);
  memory_ = Tensor::empty({(reach + 3) * width}, DType::uint8, tested_device);
  view_ = Tensor(memory_.storage(), Layout(dtype, {rows, columns}, strides),
                 origin_ * static_cast<std::int64_t>(width))
              .mutable_view();
  memory_.copy_from(image(values));
}

std::vector<std::byte> RandomArray::image(const Values& values) const {
  std::vector<std::byte> bytes(memory_.numel(), std::byte{0x5a});
  const std::int64_t columns = view_.shape()[1];
  const std::int64_t row_stride = view_.strides()[0];
  const std::int64_t column_stride = view_.strides()[1];
  detail::dispatch(view_.dtype(), [&]<class T>(T) {
    for (std::int64_t i = 0; i < view_.numel(); ++i) {
      const T element = element_of<T>(values.at(i));
      const std::int64_t place = origin_ + i / columns * row_stride + i % columns * column_stride;
      std::memcpy(bytes.data() + place * sizeof(T), &element, sizeof(T));
    }
  });
  return bytes;
}

bool RandomArray::holds(const Values& expected) const {
  std::vector<std::byte> actual = memory_.to_vector<std::byte>();
  if (is_complex(view_.dtype())) {
    const auto drop_signs_of_zeros = [&]<class T>(T) {
      auto* const parts = reinterpret_cast<T*>(actual.data());
      for (std::size_t i = 0; i < actual.size() / sizeof(T); ++i) parts[i] += T{0};
    };
    view_.dtype() == DType::complex64 ? drop_signs_of_zeros(0.0F) : drop_signs_of_zeros(0.0);
  }
  return std::ssize(expected) == view_.numel() && image(expected) == actual;
}

}  // namespace cohort::test
