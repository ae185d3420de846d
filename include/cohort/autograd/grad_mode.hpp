#pragma once

namespace cohort {

/// Whether operations on this thread record history for backward. They do unless told otherwise.
bool is_grad_enabled() noexcept;

/// Stops this thread's operations from recording history while it lives.
class NoGrad {
 public:
  [[nodiscard]] NoGrad() noexcept;
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_enabled_;
};

}  // namespace cohort
