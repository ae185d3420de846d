#include <cohort/comm/comm.hpp>
#include <cohort/core/progress.hpp>

#include "c/arrays.hpp"
#include "c/groups.hpp"
#include "core/array/copy.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::c {
namespace {

static_assert(COHORT_LOGICAL_XOR == static_cast<int>(ReduceOp::logical_xor) &&
              COHORT_ANY_SOURCE == any_source);

struct PendingOperation {
  FutureState& state() const {
    return *(done.valid() ? state_or_null(done) : state_or_null(sender));
  }

  Future<void> done{};
  Future<int> sender{};  ///< In place of `done`, for a receive.
};

}  // namespace

COHORT_HANDLE(cohort_future, PendingOperation);
COHORT_HANDLE(cohort_memory, Tensor);

namespace {

/// Converts to the parameter type that a collective takes. The conversion runs after all the
/// call's arguments have been checked, and passes their first error to the consistency check.
struct Operand {
  template <class Parameter>
  requires std::is_base_of_v<Argument<View>, Parameter> ||
      std::is_base_of_v<Argument<ConstView>, Parameter>
  operator Parameter() const {
    Parameter parameter(view);
    parameter.error = error;
    return parameter;
  }

  View view;
  const std::exception_ptr& error;
};

struct OperandList {
  template <std::derived_from<ArgumentList> List>
  operator List() const {
    return error ? List{Operand{{}, error}} : List(views);
  }

  std::vector<View> views;
  const std::exception_ptr& error;
};

/// Converts the arguments of one collective, and never throws for a bad one.
class Arguments {
 public:
  explicit Arguments(const Group& its_group) noexcept : group(its_group) {}

  Operand array(const cohort_array& array, const char* role, bool used = true) {
    return {used ? attempt([&] { return view_from(array, role); }) : View(), error_};
  }

  OperandList arrays(const cohort_array* arrays, std::int64_t count) {
    return {attempt([&] { return views_from(arrays, count, "arrays"); }), error_};
  }

  ReduceOp op(cohort_op op) {
    return attempt([&] {
      if (op < COHORT_SUM || op > COHORT_LOGICAL_XOR) {
        fail("op is {}, which is none of COHORT_SUM and the like", op);
      }
      return static_cast<ReduceOp>(op);
    });
  }

  Counts counts(const cohort_array& array, const char* role, bool used = true) {
    Counts counts;
    if (!used) return counts;
    counts.values = attempt([&] {
      const View view = view_from(array, role);
      if (!is_integer(view.dtype()) || view.device() != Device::cpu) {
        fail("{} is {} on {}, but must be integers on the host", role, to_string(view),
             to_string(view.device()));
      }
      std::vector<std::int64_t> values(view.numel());
      gpu::copy(View(values.data(), view.shape()), view);
      return values;
    });
    return counts;
  }

  CoalesceOptions buckets(std::int64_t bytes) {
    if (bytes == 0) return {};
    return attempt([&] { return CoalesceOptions{size_from(bytes, "bucket_bytes")}; });
  }

  bool is(int root) const noexcept { return group.rank() == root; }

  const Group& group;

 private:
  template <class Convert>
  std::invoke_result_t<Convert> attempt(Convert convert) {
    try {
      return convert();
    } catch (...) {
      if (!error_) error_ = std::current_exception();
      return {};
    }
  }

  std::exception_ptr error_;
};

/// The body of a C function that has a `group` and a `future`. The other arguments may use `in`.
#define COHORT_COLLECTIVE(operation, ...)                                              \
  return guarded_create(__func__, future, [&] {                                        \
    Arguments in(get(group));                                                          \
    [&](const auto&... checked) {                                                      \
      if (future == nullptr) return cohort::operation(in.group, checked...);           \
      make(future, PendingOperation{cohort::operation##_async(in.group, checked...)}); \
    }(__VA_ARGS__);                                                                    \
  })

}  // namespace
}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

cohort_status cohort_barrier(const cohort_group* group, cohort_future** future) {
  COHORT_COLLECTIVE(barrier, );
}

cohort_status cohort_broadcast(const cohort_group* group, cohort_array data, int root,
                               cohort_future** future) {
  COHORT_COLLECTIVE(broadcast, in.array(data, "data"), root);
}

cohort_status cohort_all_reduce(const cohort_group* group, cohort_array data, cohort_op op,
                                cohort_future** future) {
  COHORT_COLLECTIVE(all_reduce, in.array(data, "data"), in.op(op));
}

cohort_status cohort_reduce(const cohort_group* group, cohort_array data, int root, cohort_op op,
                            cohort_future** future) {
  COHORT_COLLECTIVE(reduce, in.array(data, "data"), root, in.op(op));
}

cohort_status cohort_broadcast_coalesced(const cohort_group* group, const cohort_array* arrays,
                                         int64_t count, int root, int64_t bucket_bytes,
                                         cohort_future** future) {
  COHORT_COLLECTIVE(broadcast_coalesced, in.arrays(arrays, count), root, in.buckets(bucket_bytes));
}

cohort_status cohort_all_reduce_coalesced(const cohort_group* group, const cohort_array* arrays,
                                          int64_t count, cohort_op op, int64_t bucket_bytes,
                                          cohort_future** future) {
  COHORT_COLLECTIVE(all_reduce_coalesced, in.arrays(arrays, count), in.op(op),
                    in.buckets(bucket_bytes));
}

cohort_status cohort_all_gather(const cohort_group* group, cohort_array input, cohort_array output,
                                cohort_future** future) {
  COHORT_COLLECTIVE(all_gather, in.array(input, "input"), in.array(output, "output"));
}

cohort_status cohort_all_gatherv(const cohort_group* group, cohort_array input, cohort_array output,
                                 cohort_array counts, cohort_future** future) {
  COHORT_COLLECTIVE(all_gather, in.array(input, "input"), in.array(output, "output"),
                    in.counts(counts, "counts"));
}

cohort_status cohort_gather(const cohort_group* group, cohort_array input, cohort_array output,
                            int root, cohort_future** future) {
  COHORT_COLLECTIVE(gather, in.array(input, "input"), in.array(output, "output", in.is(root)),
                    root);
}

cohort_status cohort_gatherv(const cohort_group* group, cohort_array input, cohort_array output,
                             cohort_array counts, int root, cohort_future** future) {
  COHORT_COLLECTIVE(gather, in.array(input, "input"), in.array(output, "output", in.is(root)),
                    in.counts(counts, "counts", in.is(root)), root);
}

cohort_status cohort_scatter(const cohort_group* group, cohort_array input, cohort_array output,
                             int root, cohort_future** future) {
  COHORT_COLLECTIVE(scatter, in.array(input, "input", in.is(root)), in.array(output, "output"),
                    root);
}

cohort_status cohort_scatterv(const cohort_group* group, cohort_array input, cohort_array output,
                              cohort_array counts, int root, cohort_future** future) {
  COHORT_COLLECTIVE(scatter, in.array(input, "input", in.is(root)), in.array(output, "output"),
                    in.counts(counts, "counts", in.is(root)), root);
}

cohort_status cohort_reduce_scatter(const cohort_group* group, cohort_array input,
                                    cohort_array output, cohort_op op, cohort_future** future) {
  COHORT_COLLECTIVE(reduce_scatter, in.array(input, "input"), in.array(output, "output"),
                    in.op(op));
}

cohort_status cohort_reduce_scatterv(const cohort_group* group, cohort_array input,
                                     cohort_array output, cohort_array counts, cohort_op op,
                                     cohort_future** future) {
  COHORT_COLLECTIVE(reduce_scatter, in.array(input, "input"), in.array(output, "output"),
                    in.counts(counts, "counts"), in.op(op));
}

cohort_status cohort_all_to_all(const cohort_group* group, cohort_array input, cohort_array output,
                                cohort_future** future) {
  COHORT_COLLECTIVE(all_to_all, in.array(input, "input"), in.array(output, "output"));
}

cohort_status cohort_all_to_allv(const cohort_group* group, cohort_array input, cohort_array output,
                                 cohort_array send_counts, cohort_array recv_counts,
                                 cohort_future** future) {
  COHORT_COLLECTIVE(all_to_all, in.array(input, "input"), in.array(output, "output"),
                    in.counts(send_counts, "send_counts"), in.counts(recv_counts, "recv_counts"));
}

cohort_status cohort_send(const cohort_group* group, cohort_array data, int destination, int tag,
                          cohort_future** future) {
  COHORT_COLLECTIVE(send, in.array(data, "data"), destination, tag);
}

cohort_status cohort_recv(const cohort_group* group, cohort_array data, int source, int tag,
                          int* sender, cohort_future** future) {
  return guarded_create(__func__, future, [&] {
    Arguments in(get(group));
    const Operand target = in.array(data, "data");
    if (sender != nullptr) *sender = -1;
    if (future != nullptr) {
      return make(future, PendingOperation{.sender = recv_async(in.group, target, source, tag)});
    }
    const int rank = recv(in.group, target, source, tag);
    if (sender != nullptr) *sender = rank;
  });
}

cohort_status cohort_wait(cohort_future* future, int* sender) {
  return guarded(__func__, [&] {
    const auto pending = std::static_pointer_cast<PendingOperation>(
        remove_object(future, &HandleTraits<cohort_future>::name));
    if (pending->done.valid()) pending->done.wait();
    const int rank = pending->sender.valid() ? pending->sender.get() : -1;
    if (sender != nullptr) *sender = rank;
  });
}

cohort_status cohort_ready(const cohort_future* future, bool* ready) {
  return guarded(__func__, [&] {
    const PendingOperation& pending = get(future);
    *required(ready, "ready") =
        pending.done.valid() ? pending.done.ready() : pending.sender.ready();
  });
}

cohort_status cohort_wait_for(const cohort_future* future, double seconds, bool* ready) {
  return guarded(__func__, [&] {
    required(ready, "ready");
    *ready = get(future).state().wait_for(Duration(seconds));
  });
}

cohort_status cohort_wait_any(cohort_future* const* futures, int count, int* index) {
  return guarded(__func__, [&] {
    *required(index, "index") = -1;
    std::vector<detail::FutureState*> states;
    for (const cohort_future* future : list_of(futures, count, "futures"))
      states.push_back(future != nullptr ? &get(future).state() : nullptr);
    *index = static_cast<int>(detail::wait_for_any(states));
  });
}

cohort_status cohort_cancel(const cohort_future* future, bool* cancelled) {
  return guarded(__func__, [&] {
    const bool withdrawn = get(future).state().cancel();
    if (cancelled != nullptr) *cancelled = withdrawn;
  });
}

cohort_status cohort_poll() {
  return guarded(__func__, [] { cohort::poll(); });
}

cohort_status cohort_allocate_shared(const cohort_group* group, cohort_dtype dtype, int64_t count,
                                     void** data, cohort_memory** memory) {
  return guarded_create(__func__, memory, [&] {
    const Group& ranks = group_for(group, memory, "memory");
    const DType type = or_fail_on_all_ranks(ranks, [&] {
      *required(data, "data") = nullptr;
      return dtype_from(dtype, "dtype");
    });
    make(memory, allocate_shared(ranks, {count}, type));
    *data = get(*memory).mutable_view().data();
  });
}
