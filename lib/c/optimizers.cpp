#include <cohort/optim/optim.hpp>

#include "c/arrays.hpp"
#include "c/streams.hpp"
#include "c/training.hpp"

namespace cohort::detail::c {
namespace {

template <class Options>
Options adam_from(const cohort_adam_options& given) {
  return {given.lr,           given.beta1,   given.beta2,   given.eps,
          given.weight_decay, given.amsgrad, given.maximize};
}

template <class Options>
void make_optimizer(const cohort_array* parameters, std::int64_t count, const Options& options,
                    cohort_optimizer** handle) {
  required(handle, "optimizer");
  const std::vector<View> views = views_from(parameters, count, "parameters");
  if (views.empty()) fail("there are no parameters");
  const OptionalStream stream = common_stream(views, "parameters");
  const OptionalStreamGuard guard(stream);
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (const View& view : views) tensors.push_back(Tensor::wrap(view));
  make(handle,
       ArrayOptimizer{std::make_shared<typename Options::Optimizer>(tensors, options), stream});
}

}  // namespace
}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

cohort_status cohort_sgd_create(const cohort_array* parameters, int64_t count,
                                const cohort_sgd_options* options, cohort_optimizer** optimizer) {
  return guarded_create(__func__, optimizer, [&] {
    const auto given = options_or<cohort_sgd_options>(options, COHORT_SGD_DEFAULTS);
    make_optimizer(parameters, count,
                   cohort::optim::SgdOptions{given.lr, given.momentum, given.dampening,
                                             given.weight_decay, given.nesterov, given.maximize},
                   optimizer);
  });
}

cohort_status cohort_adam_create(const cohort_array* parameters, int64_t count,
                                 const cohort_adam_options* options, cohort_optimizer** optimizer) {
  return guarded_create(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adam_options>(options, COHORT_ADAM_DEFAULTS);
    make_optimizer(parameters, count, adam_from<cohort::optim::AdamOptions>(given), optimizer);
  });
}

cohort_status cohort_adamw_create(const cohort_array* parameters, int64_t count,
                                  const cohort_adamw_options* options,
                                  cohort_optimizer** optimizer) {
  return guarded_create(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adamw_options>(options, COHORT_ADAMW_DEFAULTS);
    make_optimizer(parameters, count, adam_from<cohort::optim::AdamWOptions>(given), optimizer);
  });
}

cohort_status cohort_adagrad_create(const cohort_array* parameters, int64_t count,
                                    const cohort_adagrad_options* options,
                                    cohort_optimizer** optimizer) {
  return guarded_create(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adagrad_options>(options, COHORT_ADAGRAD_DEFAULTS);
    make_optimizer(
        parameters, count,
        cohort::optim::AdagradOptions{given.lr, given.lr_decay, given.weight_decay,
                                      given.initial_accumulator_value, given.eps, given.maximize},
        optimizer);
  });
}

cohort_status cohort_optimizer_step(cohort_optimizer* optimizer, const cohort_array* gradients,
                                    int64_t count) {
  return guarded(__func__, [&] {
    const ArrayOptimizer& own = get(optimizer);
    const auto list = list_of(gradients, count, "gradients");
    const OptionalStreamGuard guard(own.stream);
    std::vector<Gradient> wrapped(list.size());
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (is_absent(list[i])) continue;
      const View view = view_from(list[i], "gradients", static_cast<std::int64_t>(i));
      require_stream(view, own.stream, "gradients", i);
      wrapped[i].values = Tensor::wrap(view);
    }
    own.optimizer->step(wrapped);
  });
}

cohort_status cohort_optimizer_lr(const cohort_optimizer* optimizer, double* lr) {
  return guarded(__func__, [&] { *required(lr, "lr") = get(optimizer).optimizer->lr(); });
}

cohort_status cohort_optimizer_set_lr(cohort_optimizer* optimizer, double lr) {
  return guarded(__func__, [&] { get(optimizer).optimizer->set_lr(lr); });
}

cohort_status cohort_clip_grad_norm(const cohort_array* gradients, int64_t count, double max_norm,
                                    double* norm) {
  return guarded(__func__, [&] {
    const std::vector<View> views = views_from(gradients, count, "gradients");
    const OptionalStreamGuard guard(common_stream(views, "gradients"));
    std::vector<Gradient> wrapped;
    wrapped.reserve(views.size());
    for (const View& view : views) wrapped.push_back({Tensor::wrap(view)});
    const cohort::optim::Norm found = cohort::optim::clip_grad_norm(wrapped, max_norm);
    if (norm != nullptr) *norm = found;
  });
}
