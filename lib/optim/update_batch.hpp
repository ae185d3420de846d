#pragma once

#include <memory>
#include <vector>

#include "core/error/namespaces.hpp"
#include "gpu/kernel.hpp"

namespace cohort::detail::optim {

/// Collects the updates of contiguous parameters on a GPU, so that those with equal rules share
/// their kernel launches.
class UpdateBatch {
 public:
  template <class Body>
  void add(Stream stream, const Body& body, const gpu::ContiguousOperands& run) {
    for (const auto& group : groups_) {
      auto* alike = dynamic_cast<GroupOf<Body>*>(group.get());
      if (alike != nullptr && alike->stream == stream && alike->body.body == body.body) {
        return alike->runs.push_back(run);
      }
    }
    groups_.push_back(std::make_unique<GroupOf<Body>>(stream, body, run));
  }

  void launch() {
    for (const auto& group : groups_) group->launch();
    groups_.clear();
  }

 private:
  struct Group {
    virtual ~Group() = default;
    virtual void launch() const = 0;
  };

  template <class Body>
  struct GroupOf final : Group {
    GroupOf(Stream on, const Body& rule, const gpu::ContiguousOperands& first)
        : stream(on), body(rule), runs{first} {}

    void launch() const override { gpu::MultiMap<Body>::run(stream, runs, body); }

    Stream stream;
    Body body;
    std::vector<gpu::ContiguousOperands> runs;
  };

  std::vector<std::unique_ptr<Group>> groups_;
};

}  // namespace cohort::detail::optim
