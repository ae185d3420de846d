#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include <cohort/core/device.hpp>
#include <cohort/core/dims.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort {

/// How the elements of an array are typed and arranged. Their logical order is row-major.
class Layout {
 public:
  /// An empty one-dimensional array.
  Layout() = default;
  Layout(DType dtype, const Shape& shape);
  Layout(DType dtype, const Shape& shape, const Strides& strides);

  DType dtype() const noexcept { return dtype_; }
  const Shape& shape() const noexcept { return shape_; }
  const Strides& strides() const noexcept { return strides_; }
  int ndim() const noexcept { return shape_.size(); }
  std::int64_t numel() const noexcept { return numel_; }

  /// The size of the elements when packed.
  std::size_t nbytes() const noexcept { return static_cast<std::size_t>(numel_) * size_of(dtype_); }

  /// Whether the elements are packed in row-major order.
  bool is_contiguous() const noexcept { return contiguous_; }

 private:
  Shape shape_{0};
  Strides strides_{1};
  std::int64_t numel_ = 0;
  DType dtype_ = DType::float32;
  bool contiguous_ = true;
};

/// As in "float32[2, 3]".
std::string to_string(const Layout& layout);

namespace detail::inline core {
struct ViewAccess;
}  // namespace detail::inline core

namespace detail {

/// Ties a view to the storage that it was taken from, without owning that.
struct StorageLink {
  std::uint64_t storage = 0;      ///< A number that no other storage gets, or 0 for none.
  std::uint64_t relocations = 0;  ///< `relocation_count` when the storage was at `base`.
  std::uintptr_t base = 0;
};

/// How often any storage of the process has moved.
extern std::atomic<std::uint64_t> relocation_count;

/// Where the byte that was at `address` is now. Throws `StateError` if it has left `device`.
void* relocated(const StorageLink& link, const void* address, Device device);

}  // namespace detail

/// Borrowed memory with its layout, device and stream. Use the aliases `View` and `ConstView`.
/// A view of a `Tensor` follows when the tensor's storage moves.
template <class Void>
class BasicView : public Layout {
 public:
  BasicView() = default;

  BasicView(Void* data, const Layout& layout, Device device = Device::cpu, Stream stream = {})
      : Layout(layout), data_(data), stream_(stream), device_(device) {}

  template <Element T>
  requires std::is_convertible_v<T*, Void*> BasicView(T* data, const Shape& shape)
      : Layout(dtype_of<T>, shape), data_(data) {}

  template <Element T>
  requires std::is_convertible_v<T*, Void*> BasicView(T* data, const Shape& shape,
                                                      const Strides& strides)
      : Layout(dtype_of<T>, shape, strides), data_(data) {}

  /// A `View` converts to a `ConstView`.
  template <class Other>
  requires(std::is_const_v<Void> && !std::is_const_v<Other>) BasicView(const BasicView<Other>& view)
      : BasicView(view.data_, view, view.device_, view.stream_, view.link_) {}

  /// The address of the element whose indices are all zero. Unlike the view, the pointer does
  /// not follow a storage that moves.
  Void* data() const {
    const bool may_have_moved =
        link_.storage != 0 &&
        link_.relocations != detail::relocation_count.load(std::memory_order_relaxed);
    return may_have_moved ? detail::relocated(link_, data_, device_) : data_;
  }
  Device device() const noexcept { return device_; }
  Stream stream() const noexcept { return stream_; }

  /// The same memory, declared to live on `device` and to be ordered by `stream`.
  BasicView on(Device device, Stream stream = {}) const {
    return {data_, *this, device, stream, link_};
  }

 private:
  template <class>
  friend class BasicView;
  friend struct detail::ViewAccess;

  BasicView(Void* data, const Layout& layout, Device device, Stream stream,
            const detail::StorageLink& link)
      : Layout(layout), data_(data), stream_(stream), device_(device), link_(link) {}

  Void* data_ = nullptr;
  Stream stream_;
  Device device_ = Device::cpu;
  detail::StorageLink link_;
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

}  // namespace cohort
