#pragma once

#include <cstring>
#include <type_traits>

#include "gpu/cuda/launch_function.hpp"
#include "gpu/kernel.hpp"
#include "kernel_image.hpp"

namespace cohort::detail::gpu {

/// Blocks run backwards, and threads in changing directions, so that a kernel which relies on an
/// order goes wrong.
template <class Kernel>
void run_kernel(const void* erased, std::int64_t blocks) {
  const auto& kernel = *static_cast<const Kernel*>(erased);
  for (std::int64_t block = blocks; block-- > 0;) {
    typename Kernel::Shared shared;
    std::memset(static_cast<void*>(&shared), 0xff, sizeof shared);
    for (int phase = 0; phase < kernel.phases(); ++phase) {
      const bool backwards = (block + phase) % 2 == 0;
      for (int i = 0; i < block_threads; ++i) {
        kernel(Thread{block, backwards ? block_threads - 1 - i : i}, phase, shared);
      }
    }
  }
}

/// Stale bytes could pass for a pointer. What wraps a `body` has it last, and no padding before it.
/// The builtin is kept from the wrappers because GCC 12.2 clears the wrong bytes behind an array.
template <class T>
void clear_padding(T& object) {
  if constexpr (requires { object.body; }) {
    clear_padding(object.body);
    auto* const tail = reinterpret_cast<std::byte*>(&object.body + 1);
    std::memset(tail, 0, reinterpret_cast<std::byte*>(&object + 1) - tail);
  } else {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&object);
#endif
  }
}

template <class Kernel>
const simulator::KernelImage* image_of() {
  static constexpr simulator::KernelImage image{__PRETTY_FUNCTION__, sizeof(Kernel),
                                                run_kernel<Kernel>};
  return &image;
}

template <class Kernel>
inline const bool is_listed = list_kernel(image_of<Kernel>());

template <class Kernel>
void launch(Stream stream, std::int64_t blocks, Kernel kernel) {
  static_assert(sizeof(Kernel) <= max_kernel_bytes && std::is_trivially_copyable_v<Kernel>);
  clear_padding(kernel);
  static_cast<void>(is_listed<Kernel>);
  launch_function(image_of<Kernel>(), &kernel, blocks, stream);
}

}  // namespace cohort::detail::gpu
