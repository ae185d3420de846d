#pragma once

#include <map>
#include <memory>
#include <new>
#include <tuple>
#include <vector>

#include "surrogate/cpu/kernels.hpp"
#include "surrogate/graph/graph.hpp"

namespace cohort::detail::surrogate {

/// The kernels for the widest vectors that this CPU has and `COHORT_SIMD` allows.
template <class T>
const Kernels<T>& best_kernels();

template <std::size_t Alignment>
struct FreeAligned {
  void operator()(void* memory) const noexcept {
    ::operator delete (memory, std::align_val_t{Alignment});
  }
};

template <class T, std::size_t Alignment = slack_bytes>
using AlignedArray = std::unique_ptr<T, FreeAligned<Alignment>>;

/// Memory that has not been touched, with the kernels' slack after it.
template <class T, std::size_t Alignment = slack_bytes>
AlignedArray<T, Alignment> allocate_aligned(std::int64_t count) {
  const std::size_t bytes = count * sizeof(T) + slack_bytes;
  return AlignedArray<T, Alignment>(
      static_cast<T*>(::operator new (bytes, std::align_val_t{Alignment})));
}

/// A graph's constants, each laid out once in the order in which the kernels read it. A graph and
/// its gradient share one of these.
template <class T>
class PackedConstants {
 public:
  Panels<T> panels(const Graph& graph, const Layer& layer);

  /// A constant, repeated to fill `count` and the slack after it.
  const T* repeated(const Graph& graph, ConstantId constant, std::int64_t count);

 private:
  std::vector<AlignedArray<T>> memory_;
  std::map<std::tuple<ConstantId, std::int64_t, bool>, const T*> weights_;
  std::map<std::pair<ConstantId, std::int64_t>, const T*> repeated_;
};

}  // namespace cohort::detail::surrogate
