#include "data_parallel/reducer/gradient_slot.hpp"

#include <type_traits>

#include "core/array/dispatch.hpp"
#include "gpu/copy.hpp"
#include "gpu/map.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// 16-bit values are blended in float32, and rounded once.
template <class T>
struct Blend {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

  void operator()(T& total, const T& term) const {
    total = static_cast<T>(kept * static_cast<Wide>(total) + added * static_cast<Wide>(term));
  }

  Wide kept;
  Wide added;
};

void blend(const Tensor& total, double kept, const ConstView& term, double added) {
  if (total.device() != Device::cpu) {
    const gpu::ArrayCopy transfer{total.mutable_view(), term};
    const gpu::Joined joined(std::array<ConstView, 2>{transfer.to, term});
    return gpu::copy_all(joined.stream(), {&transfer, 1}, {.scale = added, .kept = kept});
  }
  const auto blend_as = [&]<class T>(T) {
    using Wide = typename Blend<T>::Wide;
    map<T, const T>(Blend<T>{static_cast<Wide>(kept), static_cast<Wide>(added)},
                    total.mutable_view(), term);
  };
  if (total.dtype() == DType::float16) return blend_as(Float16{});
  if (total.dtype() == DType::bfloat16) return blend_as(BFloat16{});
  dispatch_real(total.dtype(), "Reducer", blend_as);
}

}  // namespace

void GradientSlot::accumulate(const ConstView* gradient, const AccumulationWindow& window) {
  if (window.empty_pass()) return;
  if (gradient != nullptr && !held && !window.blends()) {
    if (gradient->data() != values.view().data()) gpu::copy(values.mutable_view(), *gradient);
  } else if (gradient != nullptr) {
    zero_if_empty();
    blend(values, window.kept(), *gradient, window.added());
  } else if (held && window.blends()) {
    blend(values, window.kept(), values.view(), 0);
  }
  if (before_window.defined() && window.blends())
    blend(values, 1, before_window.view(), window.added());
  held |= gradient != nullptr;
}

void GradientSlot::zero_if_empty() const {
  if (!held) values.fill(0);
}

}  // namespace cohort::detail::data_parallel
