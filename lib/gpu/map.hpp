#pragma once

#include <vector>

#include "core/array/map.hpp"
#include "gpu/kernel.hpp"

namespace cohort::detail::gpu {

/// Over the first view's shape, to which the others broadcast. Refuses views on the host.
Walk plan_walk(std::span<const ConstView> views);

/// Puts an operation on the first view's stream, after the work on the other views' streams and
/// before what they get later.
class Joined {
 public:
  explicit Joined(std::span<const ConstView> views);
  Joined(const Joined&) = delete;
  Joined& operator=(const Joined&) = delete;
  ~Joined();

  Stream stream() const noexcept { return stream_; }

 private:
  Stream stream_;
  std::vector<Stream> others_;
};

template <class Body>
void map_on_device(const Body& body, std::span<const ConstView> views) {
  const Walk walk = plan_walk(views);
  const Joined joined(views);
  Map<Body>::run(joined.stream(), walk, body);
}

/// `map` on whichever device the views are. A .cu file must instantiate
/// `gpu::Map<gpu::Typed<Body, T...>>`.
template <class... T, class Body>
void map_anywhere(const Body& body, const ViewOf<T>&... views) {
  if (((views.device() == Device::cpu) && ...)) return map<T...>(body, views...);
  map_on_device(Typed<Body, T...>{body}, std::array<ConstView, sizeof...(T)>{views...});
}

}  // namespace cohort::detail::gpu
