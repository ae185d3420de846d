#include "gpu/map.hpp"

#include <algorithm>

#include "gpu/gpu.hpp"

namespace cohort::detail::gpu {

Walk plan_walk(std::span<const ConstView> views) {
  Walk walk{.count = views[0].numel()};
  std::array<Operand, max_operands> operands{};
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].device() != Device::cuda) {
      fail(
          "an element-wise operation: {} is on the cpu, and another operand on cuda; move it with "
          "to()",
          to_string(views[i]));
    }
    walk.data[i] = static_cast<std::byte*>(const_cast<void*>(views[i].data()));
    operands[i] = {&views[i], walk.data[i], false};
  }
  const bool flat = std::ranges::all_of(views, [&](const ConstView& view) {
    return view.is_contiguous() && view.numel() == walk.count;
  });
  if (!flat) {
    walk.nest = plan_loop_nest(std::span(operands).first(views.size()));
    return walk;
  }
  walk.nest.depth = 1;
  walk.nest.axes[0].extent = walk.count;
  for (std::size_t i = 0; i < views.size(); ++i) {
    walk.nest.axes[0].steps[i] = static_cast<std::int64_t>(size_of(views[i].dtype()));
  }
  return walk;
}

Joined::Joined(std::span<const ConstView> views) : stream_(views[0].stream()) {
  for (const ConstView& view : views) {
    if (view.stream() == stream_ || std::ranges::count(others_, view.stream()) > 0) continue;
    order(view.stream(), stream_);
    others_.push_back(view.stream());
  }
}

Joined::~Joined() {
  try {
    for (const Stream other : others_) order(stream_, other);
  } catch (const DeviceError& error) {
    warn(error.what());
  }
}

}  // namespace cohort::detail::gpu
