#pragma once

#include <span>

#include <cohort/core/memory.hpp>
#include <cohort/core/view.hpp>

#include "core/array/copy.hpp"

namespace cohort::detail::gpu {

/// `copy` where either side is on the GPU. It runs on the stream of the GPU's side, or on
/// `to`'s if both are there, in which case `from`'s is ordered before and after it.
/// From the host it does not wait, and `from` is free again on return. To the host it blocks.
void copy_on_device(const View& to, const ConstView& from);

void fill_on_device(const View& to, double value);

/// A block's bytes. On the GPU they are on the current stream, and their use is recorded.
View bytes_of(const Block& block);

/// Two arrays on the GPU with one shape, or both contiguous with as many elements.
struct ArrayCopy {
  View to;
  ConstView from;
};

/// `to = kept * to + scale * from`. Other values than the defaults need floating-point dtypes, and
/// are applied in float64 if either side is that, and otherwise in float32.
struct Scaling {
  double scale = 1;
  double kept = 0;                       ///< With 0, `to` is not read.
  const double* device_scale = nullptr;  ///< If set, a factor of `scale` in device memory.
};

/// Copies, converts and scales many arrays on `stream`, ignoring the views' own streams. About a
/// hundred contiguous pairs with the same dtypes share a launch, and a strided pair takes its own.
/// `to` may be `from` itself; otherwise no `to` may overlap any other array.
void copy_all(Stream stream, std::span<const ArrayCopy> transfers, const Scaling& scaling = {});

/// Copies `from`, broadcast to `to`'s shape and converted to its dtype. They must not overlap.
/// Either may be on the GPU.
inline void copy(const View& to, const ConstView& from) {
  const bool on_host = to.device() == Device::cpu && from.device() == Device::cpu;
  on_host ? copy_on_host(to, from) : copy_on_device(to, from);
}

inline void fill(const View& to, double value) {
  to.device() == Device::cpu ? fill_on_host(to, value) : fill_on_device(to, value);
}

/// Writes the elements to `bytes`, on the host, in row-major order.
inline void pack(void* bytes, const ConstView& from) {
  copy(View(bytes, Layout(from.dtype(), from.shape())), from);
}

/// The reverse of `pack`.
inline void unpack(const View& to, const void* bytes) {
  copy(to, ConstView(bytes, Layout(to.dtype(), to.shape())));
}

}  // namespace cohort::detail::gpu
