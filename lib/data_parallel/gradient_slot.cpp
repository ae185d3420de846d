#include "data_parallel/gradient_slot.hpp"

#include "core/array/dispatch.hpp"
#include "gpu/copy.hpp"
#include "gpu/map.hpp"

namespace cohort::detail {
namespace {

template <class T>
struct Blend {
  COHORT_HOST_DEVICE void operator()(T& total, const T& term) const {
    total = kept * total + added * term;
  }

  T kept;
  T added;
};

void blend(const Tensor& total, double kept, const ConstView& term, double added) {
  if (total.device() != Device::cpu) {
    const gpu::Transfer transfer{total.mutable_view(), term};
    const gpu::Joined joined(std::array<ConstView, 2>{transfer.to, term});
    return gpu::copy_all(joined.stream(), {&transfer, 1}, {.scale = added, .kept = kept});
  }
  dispatch_real(total.dtype(), "Reducer", [&]<class T>(T) {
    map<T, const T>(Blend<T>{static_cast<T>(kept), static_cast<T>(added)}, total.mutable_view(),
                    term);
  });
}

}  // namespace

void GradientSlot::accumulate(const ConstView* gradient, const SampleWindow& window) {
  if (window.empty_pass()) return;
  if (gradient != nullptr && !held && !window.blends()) {
    if (gradient->data() != values.view().data()) copy(values.mutable_view(), *gradient);
  } else if (gradient != nullptr) {
    settle();
    blend(values, window.kept(), *gradient, window.added());
  } else if (held && window.blends()) {
    blend(values, window.kept(), values.view(), 0);
  }
  if (left_over.defined() && window.blends()) blend(values, 1, left_over.view(), window.added());
  held |= gradient != nullptr;
}

void GradientSlot::settle() const {
  if (!held) values.fill(0);
}

}  // namespace cohort::detail
