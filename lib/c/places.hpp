#pragma once

#include <optional>
#include <vector>

#include <cohort/core/cuda.hpp>

#include "c/training.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::c {

inline Place place_of(const View& view) {
  return view.device() == Device::cpu ? Place() : Place(view.stream());
}

inline void require_place(const View& view, const Place& place, const char* role,
                          std::size_t index) {
  if (place_of(view) == place) return;
  fail("{}[{}] is on another device or stream than the other arrays, but all must share one", role,
       index);
}

inline Place common_place(const std::vector<View>& views, const char* role) {
  const Place place = views.empty() ? Place() : place_of(views.front());
  for (std::size_t i = 0; i < views.size(); ++i) require_place(views[i], place, role, i);
  return place;
}

/// Queues a scope's work on the arrays' own stream.
class WorkingAt {
 public:
  explicit WorkingAt(const Place& place) {
    if (place) guard_.emplace(*place);
  }

 private:
  std::optional<cuda::StreamGuard> guard_;
};

}  // namespace cohort::detail::c
