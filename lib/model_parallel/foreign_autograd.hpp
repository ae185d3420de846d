#pragma once

#include <optional>

#include <cohort/autograd/gradient.hpp>

namespace cohort::rpc {
class Agent;
}

namespace cohort::detail::model_parallel {

/// Another library's autograd, apart from its graphs: for those, see `GraphHandle`.
///
/// A `DistributedOptimizer` steps one of its parameters through an adapter, which is a Cohort
/// tensor over the same memory.
class ForeignAutograd {
 public:
  virtual ~ForeignAutograd() = default;

  /// Does the other library's part of `enable_model_parallel`.
  virtual void enable(rpc::Agent& agent) const = 0;

  /// The grad mode of this thread or fiber.
  virtual bool is_grad_enabled() const noexcept = 0;
  virtual void set_grad_enabled(bool enabled) const noexcept = 0;

  /// The gradient in the current context, shared with it. Nothing if `parameter` is no adapter.
  virtual std::optional<Gradient> gradient(const Tensor& parameter) const = 0;

  /// Says that a step is about to write `parameter`, which need not be an adapter.
  virtual void note_step(const Tensor& parameter) const = 0;
};

/// The autograd that a linked library, such as `cohort::libtorch`, has set before `main`, or null.
const ForeignAutograd*& foreign_autograd() noexcept;

/// Whether Cohort's autograd records, and whether the foreign one does.
struct GradModes {
  bool native = true;
  bool foreign = true;

  /// Those of this thread or fiber.
  static GradModes current() noexcept;
  void make_current() const noexcept;

  /// False under either library's guard, which shows that no gradient is wanted.
  bool are_on() const noexcept { return native && foreign; }
};

class ScopedGradModes {
 public:
  explicit ScopedGradModes(GradModes modes) noexcept { modes.make_current(); }
  ScopedGradModes(const ScopedGradModes&) = delete;
  ScopedGradModes& operator=(const ScopedGradModes&) = delete;
  ~ScopedGradModes() { outer_.make_current(); }

 private:
  GradModes outer_ = GradModes::current();
};

}  // namespace cohort::detail::model_parallel
