#include "c/arrays.hpp"
#include "c/groups.hpp"
#include "c/streams.hpp"
#include "c/training.hpp"
#include "comm/internal.hpp"
#include "core/array/copy.hpp"
#include "data_parallel/reducer/reducer_state.hpp"
#include "data_parallel/replica/access.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::c {
namespace {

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

}  // namespace

ArrayReducer::ArrayReducer(Reducer reducer, std::vector<View> gradients, OptionalStream stream,
                           bool in_buckets)
    : reducer_(std::move(reducer)),
      gradients_(std::move(gradients)),
      stream_(stream),
      in_buckets_(in_buckets),
      submitted_(gradients_.size()) {
  if (!in_buckets) return;
  // The caller keeps pointers, so buckets must not move.
  data_parallel::DataParallelAccess::state(reducer_).set_goal(
      data_parallel::GradientPlacement::replicated);
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    gradients_[i] = reducer_.gradient(i).mutable_view();
    gpu::fill(gradients_[i], 0);
  }
}

const View& ArrayReducer::gradient(std::int64_t index) const {
  if (index < 0 || index >= std::ssize(gradients_)) {
    detail::fail("there is no gradients[{}] among {}, counting from 0", index, gradients_.size());
  }
  return gradients_[index];
}

// A caller that gets an error is unlikely to call `finish`, so the other ranks are told at once.
template <class Step>
void ArrayReducer::in_pass(Step step) {
  const OptionalStreamGuard guard(stream_);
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
        gpu::fill(gradients_[i], 0);
      } else if (!in_buckets_) {
        gpu::copy(gradients_[i], reducer_.gradient(i).view());
      }
    }
    reducer_.clear();
  });
}

void ArrayReducer::fail(const std::exception_ptr& error) {
  const OptionalStreamGuard guard(stream_);
  others_wait_ = in_local_pass_ = false;
  reducer_.fail(error);
  // Buckets that have started would overwrite the next gradients.
  if (in_buckets_) data_parallel::DataParallelAccess::state(reducer_).await_failure();
}

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail;
using namespace cohort::detail::c;

cohort_status cohort_reducer_create(const cohort_group* group, const cohort_array* gradients,
                                    int64_t count, const cohort_reducer_options* options,
                                    cohort_reducer** reducer) {
  return guarded_create(__func__, reducer, [&] {
    const Group& ranks = group_for(group, reducer, "reducer");
    std::vector<View> views;
    std::vector<GradientInfo> infos;
    ReducerOptions converted;
    OptionalStream stream;
    std::optional<OptionalStreamGuard> guard;
    or_fail_on_all_ranks(ranks, [&] {
      converted = options_from(options);
      views = views_from(gradients, count, "gradients");
      for (const View& view : views) {
        infos.push_back({fmt::format("gradients[{}]", infos.size()), view.dtype(), view.shape()});
        if (overlaps_itself(view)) fail("the elements of {} overlap", infos.back().name);
      }
      stream = common_stream(views, "gradients");
      converted.device = stream ? Device::cuda : Device::cpu;
      guard.emplace(stream);
    });
    // It decides whether the first pass ends with a broadcast of the buckets' order.
    const bool in_buckets = options != nullptr && options->gradient_as_bucket_view;
    comm::check_together(channel_of(ranks), "Reducer",
                         fmt::format("gradient_as_bucket_view = {}", in_buckets));
    make(reducer, Reducer(ranks, std::move(infos), converted), std::move(views), stream,
         in_buckets);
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
