#pragma once

#include <cstdint>

#include <cohort/core/view.hpp>

namespace cohort::detail::inline core {

/// What the library may do with a view, and its users may not.
struct ViewAccess {
  /// A view that follows the storage of `link`.
  template <class Void>
  static BasicView<Void> make(Void* data, const Layout& layout, Device device, Stream stream,
                              const StorageLink& link) {
    return {data, layout, device, stream, link};
  }

  /// The link that goes with `view.data()`.
  template <class Void>
  static StorageLink link(const BasicView<Void>& view) {
    const std::uintptr_t distance = reinterpret_cast<std::uintptr_t>(view.data()) -
                                    reinterpret_cast<std::uintptr_t>(view.data_);
    return {view.link_.storage, view.link_.relocations, view.link_.base + distance};
  }
};

}  // namespace cohort::detail::inline core
