#include "c/arrays.hpp"

#include <cohort/core/cuda.hpp>

namespace cohort::detail::c {

static_assert(COHORT_MAX_DIMS == Dims::capacity && COHORT_COMPLEX128 == dtype_count);

DType dtype_from(cohort_dtype dtype, const char* role) {
  if (dtype < COHORT_BOOL || dtype > COHORT_COMPLEX128) {
    fail("{} is {}, which is none of COHORT_FLOAT64 and the like", role, dtype);
  }
  return static_cast<DType>(dtype - COHORT_BOOL);
}

View view_from(const cohort_array& array, const char* role, std::int64_t index) try {
  if (array.problem != nullptr) throw ArgumentError(array.problem);
  if (is_absent(array)) fail("this rank passes no array, but needs one");
  const DType dtype = dtype_from(array.dtype, "its dtype");
  if (array.device != COHORT_CPU && array.device != COHORT_CUDA) {
    fail("its device is {}, but must be COHORT_CPU or COHORT_CUDA", array.device);
  }
  if (array.ndim < 0 || array.ndim > COHORT_MAX_DIMS) {
    fail("it has {} dimensions, but may have from 0 to {}", array.ndim, Dims::capacity);
  }
  const auto ndim = static_cast<std::size_t>(array.ndim);
  const Layout layout(dtype, std::span(array.shape, ndim), std::span(array.strides, ndim));
  if (layout.numel() > 0) {
    if (array.data == nullptr) fail("it is {}, but its data is NULL", to_string(layout));
    const std::size_t alignment = size_of(dtype) / (is_complex(dtype) ? 2 : 1);
    if ((reinterpret_cast<std::uintptr_t>(array.data) & (alignment - 1)) != 0) {
      fail("it is {}, but its address is no multiple of {}", to_string(layout), alignment);
    }
  }
  if (array.device == COHORT_CPU) return {array.data, layout};
  return {array.data, layout, Device::cuda, Stream{array.stream}};
} catch (const ArgumentError& error) {
  if (index < 0) fail("{}: {}", role, error.what());
  fail("{}[{}]: {}", role, index, error.what());
}

std::vector<View> views_from(const cohort_array* arrays, std::int64_t count, const char* role) {
  std::vector<View> views;
  const auto list = list_of(arrays, count, role);
  views.reserve(list.size());
  for (const cohort_array& array : list) views.push_back(view_from(array, role, std::ssize(views)));
  return views;
}

cohort_array array_from(const View& view) noexcept {
  const cohort_array array =
      cohort_ndarray(view.data(), static_cast<int>(view.dtype()) + COHORT_BOOL, view.shape().size(),
                     view.shape().begin(), view.strides().begin());
  return view.device() == Device::cpu ? array : cohort_on_gpu(array, view.stream().handle);
}

}  // namespace cohort::detail::c

cohort_array cohort_no_array() { return {}; }

cohort_array cohort_ndarray(const void* data, cohort_dtype dtype, int ndim, const int64_t* shape,
                            const int64_t* strides) {
  cohort_array array{};
  array.data = const_cast<void*>(data);
  array.dtype = dtype;
  array.ndim = ndim;
  if (ndim <= 0 || ndim > COHORT_MAX_DIMS) return array;
  if (shape == nullptr) {
    array.problem = "its shape is NULL";
    return array;
  }
  std::ranges::copy_n(shape, ndim, array.shape);
  const cohort::Strides packed = cohort::row_major_strides(std::span(shape, ndim));
  std::ranges::copy_n(strides != nullptr ? strides : packed.begin(), ndim, array.strides);
  return array;
}

cohort_array cohort_vector(const void* data, cohort_dtype dtype, int64_t count) {
  return cohort_ndarray(data, dtype, 1, &count, nullptr);
}

cohort_array cohort_matrix(const void* data, cohort_dtype dtype, int64_t rows, int64_t columns) {
  const std::array shape{rows, columns};
  return cohort_ndarray(data, dtype, 2, shape.data(), nullptr);
}

cohort_array cohort_on_gpu(cohort_array array, void* stream) {
  array.device = COHORT_CUDA;
  array.stream = stream;
  return array;
}

int cohort_cuda_device_count() { return cohort::cuda::device_count(); }

cohort_status cohort_cuda_set_device(int ordinal) {
  return cohort::detail::c::guarded(__func__, [&] { cohort::cuda::set_device(ordinal); });
}
