#include "c/training.hpp"

#include <cohort/core/cuda.hpp>
#include <cohort/optim/optim.hpp>

#include "c/arrays.hpp"
#include "c/groups.hpp"
#include "comm/call.hpp"
#include "core/copy.hpp"
#include "data_parallel/reducer_state.hpp"

namespace cohort::detail::c {
namespace {

Place place_of(const View& view) {
  return view.device() == Device::cpu ? Place() : Place(view.stream());
}

void require_place(const View& view, const Place& place, const char* role, std::size_t index) {
  if (place_of(view) == place) return;
  fail("{}[{}] is on another device or stream than the other arrays, but all must share one", role,
       index);
}

Place common_place(const std::vector<View>& views, const char* role) {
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

ReducerOptions options_from(const cohort_reducer_options* options) {
  const auto given = options_or<cohort_reducer_options>(options, COHORT_REDUCER_DEFAULTS);
  ReducerOptions result{
      .bucket_bytes = size_from(given.bucket_bytes, "bucket_bytes"),
      .first_bucket_bytes = size_from(given.first_bucket_bytes, "first_bucket_bytes"),
      .overlap = given.overlap};
  switch (given.compression) {
    case 0: break;
    case COHORT_FLOAT16: result.hook = float16_compression; break;
    case COHORT_BFLOAT16: result.hook = bfloat16_compression; break;
    default:
      fail("compression is {}, but must be 0, COHORT_FLOAT16 or COHORT_BFLOAT16",
           given.compression);
  }
  return result;
}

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
  const Place place = common_place(views, "parameters");
  const WorkingAt working(place);
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (const View& view : views) tensors.push_back(Tensor::wrap(view));
  make(handle,
       ArrayOptimizer{std::make_shared<typename Options::Optimizer>(tensors, options), place});
}

}  // namespace

ArrayReducer::ArrayReducer(Reducer reducer, std::vector<View> gradients, Place place,
                           bool in_buckets)
    : reducer_(std::move(reducer)),
      gradients_(std::move(gradients)),
      place_(place),
      in_buckets_(in_buckets),
      submitted_(gradients_.size()) {
  if (!in_buckets) return;
  reducer_.state().aim_for(Spread::whole);  // The caller keeps pointers, so buckets must not move.
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    gradients_[i] = reducer_.gradient(i).mutable_view();
    fill(gradients_[i], 0);
  }
}

const View& ArrayReducer::gradient(std::int64_t index) const {
  if (index < 0 || index >= std::ssize(gradients_)) {
    detail::fail("there is no gradients[{}] among {}, counting from 0", index, gradients_.size());
  }
  return gradients_[index];
}

// A caller that sees an error will hardly go on to `finish`, so the others are told at once.
template <class Step>
void ArrayReducer::in_pass(Step step) {
  const WorkingAt working(place_);
  try {
    step();
  } catch (...) {
    if (others_wait_) fail(std::current_exception());
    throw;
  }
}

void ArrayReducer::begin(std::int64_t sample_count, bool sync) {
  PassOptions options{.sync = sync};
  if (sample_count != COHORT_UNCOUNTED) options.sample_count = sample_count;
  in_pass([&] {
    if (in_buckets_ && !sync) {
      detail::fail<StateError>(
          "with gradient_as_bucket_view there are no local passes; add up the gradients in their "
          "arrays, and then make one pass");
    }
    try {
      reducer_.begin(options);
    } catch (const Error&) {
      if (sync && !others_wait_) {
        // An empty pass of the same kind, for `in_pass` to fail.
        if (options.sample_count) options.sample_count = 0;
        if (in_local_pass_) fail(std::current_exception());
        reducer_.clear();
        reducer_.begin(options);
        others_wait_ = true;
      }
      throw;
    }
    others_wait_ = sync;
    in_local_pass_ = !sync;
    submitted_.assign(gradients_.size(), false);
  });
}

void ArrayReducer::submit(std::int64_t index) {
  in_pass([&] {
    reducer_.submit(index, gradient(index));
    submitted_[index] = true;
  });
}

void ArrayReducer::finish() {
  in_pass([&] {
    for (std::size_t i = gradients_.size(); i-- > 0;) {
      if (!submitted_[i]) reducer_.submit(i, gradients_[i]);
    }
    const bool synchronizes = std::exchange(others_wait_, false);
    in_local_pass_ = false;
    reducer_.finish();
    if (!synchronizes) return;
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      if (!reducer_.has_gradient(i)) {
        fill(gradients_[i], 0);
      } else if (!in_buckets_) {
        copy(gradients_[i], reducer_.gradient(i).view());
      }
    }
    reducer_.clear();
  });
}

void ArrayReducer::fail(const std::exception_ptr& error) {
  const WorkingAt working(place_);
  others_wait_ = in_local_pass_ = false;
  reducer_.fail(error);
  // Buckets that have started would overwrite the next gradients.
  if (in_buckets_) reducer_.state().await_failure();
}

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail;
using namespace cohort::detail::c;

cohort_status cohort_reducer_create(const cohort_group* group, const cohort_array* gradients,
                                    int64_t count, const cohort_reducer_options* options,
                                    cohort_reducer** reducer) {
  return making(__func__, reducer, [&] {
    const Group& ranks = group_for(group, reducer, "reducer");
    std::vector<View> views;
    std::vector<GradientInfo> infos;
    ReducerOptions converted;
    Place place;
    std::optional<WorkingAt> working;
    or_withdraw(ranks, [&] {
      converted = options_from(options);
      views = views_from(gradients, count, "gradients");
      for (const View& view : views) {
        infos.push_back({fmt::format("gradients[{}]", infos.size()), view.dtype(), view.shape()});
        if (overlaps_itself(view)) fail("the elements of {} overlap", infos.back().name);
      }
      place = common_place(views, "gradients");
      converted.device = place ? Device::cuda : Device::cpu;
      working.emplace(place);
    });
    // It decides whether the first pass ends with a broadcast of the buckets' order.
    const bool in_buckets = options != nullptr && options->gradient_as_bucket_view;
    check_together(ranks.channel(), "Reducer",
                   fmt::format("gradient_as_bucket_view = {}", in_buckets));
    make(reducer, Reducer(ranks, std::move(infos), converted), std::move(views), place, in_buckets);
  });
}

cohort_status cohort_reducer_gradient(const cohort_reducer* reducer, int64_t index,
                                      cohort_array* gradient) {
  return guarded(__func__, [&] {
    *required(gradient, "gradient") = array_from(get(reducer).gradient(index));
  });
}

cohort_status cohort_reducer_begin(cohort_reducer* reducer, int64_t sample_count) {
  return guarded(__func__, [&] { get(reducer).begin(sample_count, true); });
}

cohort_status cohort_reducer_begin_local(cohort_reducer* reducer, int64_t sample_count) {
  return guarded(__func__, [&] { get(reducer).begin(sample_count, false); });
}

cohort_status cohort_reducer_submit(cohort_reducer* reducer, int64_t index) {
  return guarded(__func__, [&] { get(reducer).submit(index); });
}

cohort_status cohort_reducer_finish(cohort_reducer* reducer) {
  return guarded(__func__, [&] { get(reducer).finish(); });
}

cohort_status cohort_reducer_fail(cohort_reducer* reducer, const char* reason) {
  return guarded(__func__, [&] {
    get(reducer).fail(std::make_exception_ptr(Error(reason ? reason : "it gave no reason")));
  });
}

cohort_status cohort_sgd_create(const cohort_array* parameters, int64_t count,
                                const cohort_sgd_options* options, cohort_optimizer** optimizer) {
  return making(__func__, optimizer, [&] {
    const auto given = options_or<cohort_sgd_options>(options, COHORT_SGD_DEFAULTS);
    make_optimizer(parameters, count,
                   optim::SgdOptions{given.lr, given.momentum, given.dampening, given.weight_decay,
                                     given.nesterov, given.maximize},
                   optimizer);
  });
}

cohort_status cohort_adam_create(const cohort_array* parameters, int64_t count,
                                 const cohort_adam_options* options, cohort_optimizer** optimizer) {
  return making(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adam_options>(options, COHORT_ADAM_DEFAULTS);
    make_optimizer(parameters, count, adam_from<optim::AdamOptions>(given), optimizer);
  });
}

cohort_status cohort_adamw_create(const cohort_array* parameters, int64_t count,
                                  const cohort_adamw_options* options,
                                  cohort_optimizer** optimizer) {
  return making(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adamw_options>(options, COHORT_ADAMW_DEFAULTS);
    make_optimizer(parameters, count, adam_from<optim::AdamWOptions>(given), optimizer);
  });
}

cohort_status cohort_adagrad_create(const cohort_array* parameters, int64_t count,
                                    const cohort_adagrad_options* options,
                                    cohort_optimizer** optimizer) {
  return making(__func__, optimizer, [&] {
    const auto given = options_or<cohort_adagrad_options>(options, COHORT_ADAGRAD_DEFAULTS);
    make_optimizer(
        parameters, count,
        optim::AdagradOptions{given.lr, given.lr_decay, given.weight_decay,
                              given.initial_accumulator_value, given.eps, given.maximize},
        optimizer);
  });
}

cohort_status cohort_optimizer_step(cohort_optimizer* optimizer, const cohort_array* gradients,
                                    int64_t count) {
  return guarded(__func__, [&] {
    const ArrayOptimizer& own = get(optimizer);
    const auto list = list_of(gradients, count, "gradients");
    const WorkingAt working(own.place);
    std::vector<Gradient> wrapped(list.size());
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (is_absent(list[i])) continue;
      const View view = view_from(list[i], "gradients", static_cast<std::int64_t>(i));
      require_place(view, own.place, "gradients", i);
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
    const WorkingAt working(common_place(views, "gradients"));
    std::vector<Gradient> wrapped;
    wrapped.reserve(views.size());
    for (const View& view : views) wrapped.push_back({Tensor::wrap(view)});
    const optim::Norm found = optim::clip_grad_norm(wrapped, max_norm);
    if (norm != nullptr) *norm = found;
  });
}
