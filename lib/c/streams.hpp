#pragma once

#include <optional>
#include <vector>

#include <cohort/core/cuda.hpp>

#include "c/training.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::c {

inline OptionalStream stream_of(const View& view) {
  return view.device() == Device::cpu ? OptionalStream() : OptionalStream(view.stream());
}

inline void require_stream(const View& view, const OptionalStream& stream, const char* role,
                           std::size_t index) {
  if (stream_of(view) == stream) return;
  fail("{}[{}] is on another device or stream than the other arrays, but all must share one", role,
       index);
}

inline OptionalStream common_stream(const std::vector<View>& views, const char* role) {
  const OptionalStream stream = views.empty() ? OptionalStream() : stream_of(views.front());
  for (std::size_t i = 0; i < views.size(); ++i) require_stream(views[i], stream, role, i);
  return stream;
}

/// Makes the arrays' stream current for a scope, if they are on a GPU.
class OptionalStreamGuard {
 public:
  explicit OptionalStreamGuard(const OptionalStream& stream) {
    if (stream) guard_.emplace(*stream);
  }

 private:
  std::optional<cuda::StreamGuard> guard_;
};

}  // namespace cohort::detail::c
