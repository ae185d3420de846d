#pragma once

#include <concepts>
#include <iterator>
#include <type_traits>

#include <cohort/core/view.hpp>

namespace cohort {

/// Specialise this to make another library's array type viewable:
///
///     template <> struct cohort::ViewAdapter<Field> {
///       static View view(Field& field);
///       static ConstView view(const Field& field);
///     };
///
/// For a type of your own, a function `as_view` in its namespace does the same.
template <class T>
struct ViewAdapter {};

namespace detail {

template <class T>
concept Adapted = requires(T& array) {
  ViewAdapter<std::remove_const_t<T>>::view(array);
};

template <class Pointer>
concept ElementPointer = std::is_pointer_v<Pointer> && Element<std::remove_pointer_t<Pointer>>;

template <class T>
concept EigenLike = requires(T& matrix) {
  { matrix.data() } -> ElementPointer;
  matrix.rowStride();
  matrix.colStride();
};

template <class T>
concept MdspanLike = requires(T& span) {
  { +span.data_handle() } -> ElementPointer;
  span.extent(T::rank() - 1);
  span.stride(0);
};

template <class T>
concept ContiguousElements = requires(T& range) {
  { std::data(range) } -> ElementPointer;
  { std::begin(range) } -> std::contiguous_iterator;
  std::size(range);
};

template <class T>
concept BuiltInViewable =
    Adapted<T> || Element<T> || EigenLike<T> || MdspanLike<T> || ContiguousElements<T>;

template <class T, class... Geometry>
auto view_of(T* data, const Geometry&... geometry) {
  return std::conditional_t<std::is_const_v<T>, ConstView, View>(data, geometry...);
}

}  // namespace detail

inline View as_view(const View& view) noexcept { return view; }
inline ConstView as_view(const ConstView& view) noexcept { return view; }

/// Views a scalar, a contiguous range, an Eigen matrix, an mdspan or a type with a `ViewAdapter`,
/// without copying. Gives a `ConstView` if the elements are const.
template <class Array>
requires detail::BuiltInViewable<std::remove_reference_t<Array>>
auto as_view(Array&& array) {
  using T = std::remove_reference_t<Array>;
  if constexpr (detail::Adapted<T>) {
    return ViewAdapter<std::remove_const_t<T>>::view(array);
  } else if constexpr (Element<T>) {
    return detail::view_of(&array, Shape{});
  } else if constexpr (detail::EigenLike<T>) {
    return detail::view_of(array.data(), Shape{array.rows(), array.cols()},
                           Strides{array.rowStride(), array.colStride()});
  } else if constexpr (detail::MdspanLike<T>) {
    Shape shape;
    Strides strides;
    for (std::size_t dim = 0; dim != T::rank(); ++dim) {
      shape.push_back(static_cast<std::int64_t>(array.extent(dim)));
      strides.push_back(static_cast<std::int64_t>(array.stride(dim)));
    }
    return detail::view_of(array.data_handle(), shape, strides);
  } else {
    return detail::view_of(std::data(array), Shape{std::size(array)});
  }
}

/// Anything that `as_view` can read.
template <class T>
concept Viewable = requires(T& array) {
  { as_view(array) } -> std::convertible_to<ConstView>;
};

/// Anything that `as_view` can write.
template <class T>
concept MutablyViewable = requires(T& array) {
  { as_view(array) } -> std::convertible_to<View>;
};

}  // namespace cohort
