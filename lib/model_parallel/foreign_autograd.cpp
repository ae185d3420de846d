#include "model_parallel/foreign_autograd.hpp"

#include "autograd/graph.hpp"

namespace cohort::detail::model_parallel {

const ForeignAutograd*& foreign_autograd() noexcept {
  static const ForeignAutograd* linked = nullptr;
  return linked;
}

GradModes GradModes::current() noexcept {
  const ForeignAutograd* const other = foreign_autograd();
  return {is_grad_enabled(), other == nullptr || other->is_grad_enabled()};
}

void GradModes::make_current() const noexcept {
  autograd::thread_state().grad_enabled = native;
  if (const ForeignAutograd* const other = foreign_autograd()) other->set_grad_enabled(foreign);
}

}  // namespace cohort::detail::model_parallel
