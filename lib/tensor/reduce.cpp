#include "tensor/reduce.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "tensor/elementwise.hpp"
#include "tensor/row_reduction.hpp"

namespace cohort::kernels {
namespace {

struct Sum {
  double divisor;

  COHORT_HOST_DEVICE static double start() { return 0; }
  COHORT_HOST_DEVICE static double load(double value, std::int64_t /*position*/) { return value; }
  COHORT_HOST_DEVICE static double merge(double a, double b) { return a + b; }
  COHORT_HOST_DEVICE double finish(double total) const { return total / divisor; }
};

template <class T>
struct Max {
  COHORT_HOST_DEVICE static T start() { return -std::numeric_limits<T>::infinity(); }
  COHORT_HOST_DEVICE static T load(T value, std::int64_t /*position*/) { return value; }
  COHORT_HOST_DEVICE static T merge(T a, T b) { return Maximum{}(a, b); }
  COHORT_HOST_DEVICE static T finish(T largest) { return largest; }
};

template <class T>
struct ArgMax {
  struct Best {
    T value;
    std::int64_t position;
  };

  COHORT_HOST_DEVICE static Best start() {
    return {Max<T>::start(), std::numeric_limits<std::int64_t>::max()};
  }
  COHORT_HOST_DEVICE static Best load(T value, std::int64_t position) { return {value, position}; }
  COHORT_HOST_DEVICE static Best merge(Best a, Best b) {
    if (beats(a.value, b.value)) return a;
    return beats(b.value, a.value) || b.position < a.position ? b : a;
  }
  COHORT_HOST_DEVICE static std::int64_t finish(Best best) { return best.position; }

  COHORT_HOST_DEVICE static bool beats(T a, T b) {
    return a > b || (std::isnan(a) && !std::isnan(b));
  }
};

/// Reduces dimensions `begin` to `end` - 1.
template <class Out, class T, class Reducer>
Tensor reduce_dims(const Reducer& reducer, const Tensor& tensor, int begin, int end) {
  Rows rows;
  Shape shape = tensor.shape();
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (dim < begin) {
      rows.outer *= shape[dim];
    } else if (dim < end) {
      rows.extent *= std::exchange(shape[dim], 1);
    } else {
      rows.inner *= shape[dim];
    }
  }
  Tensor result = Tensor::empty(shape, dtype_of<Out>);
  reduce_rows<Out, T>(reducer, result.mutable_view(), contiguous(tensor).view(), rows);
  return result;
}

/// One pass for each run of neighbouring dimensions. The last pass divides.
Tensor scaled_sum(const Tensor& tensor, DimSet dims, double divisor) {
  if (dims.none()) return tensor.clone();
  return detail::dispatch_real(tensor.dtype(), "sum", [&]<class T>(T) {
    Tensor result = tensor;
    for (int begin = 0; dims.any(); ++begin) {
      int end = begin;
      while (end < tensor.ndim() && dims[end]) dims[end++] = false;
      if (end > begin)
        result = reduce_dims<T, T>(Sum{dims.any() ? 1 : divisor}, result, begin, end);
    }
    return result;
  });
}

}  // namespace

Tensor sum_over(const Tensor& tensor, DimSet dims) { return scaled_sum(tensor, dims, 1); }

Tensor mean_over(const Tensor& tensor, DimSet dims) {
  return scaled_sum(tensor, dims, static_cast<double>(reduced_count(tensor.shape(), dims)));
}

Tensor max_over(const Tensor& tensor, int dim) {
  return detail::dispatch_real(tensor.dtype(), "max", [&]<class T>(T) {
    return reduce_dims<T, T>(Max<T>{}, tensor, dim, dim + 1);
  });
}

Tensor argmax_over(const Tensor& tensor, int dim) {
  return detail::dispatch_real(tensor.dtype(), "argmax", [&]<class T>(T) {
    return reduce_dims<std::int64_t, T>(ArgMax<T>{}, tensor, dim, dim + 1);
  });
}

Tensor sum_to_shape(const Tensor& tensor, const Shape& shape) {
  const int added = tensor.ndim() - shape.size();
  DimSet dims;
  for (int dim = 0; dim < tensor.ndim(); ++dim) {
    dims[dim] = tensor.shape()[dim] != (dim < added ? 1 : shape[dim - added]);
  }
  return reshaped(dims.any() ? sum_over(tensor, dims) : tensor, shape);
}

std::int64_t reduced_count(const Shape& shape, DimSet dims) {
  std::int64_t count = 1;
  for (int dim = 0; dim < shape.size(); ++dim) count *= dims[dim] ? shape[dim] : 1;
  return count;
}

}  // namespace cohort::kernels
