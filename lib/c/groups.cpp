#include "c/groups.hpp"

#include <atomic>

#include "comm/internal.hpp"
#include "tensor/blas_threads.hpp"

namespace cohort::detail::c {
namespace {

RuntimeOptions options_from(const cohort_runtime_options* options) {
  const auto given = options_or<cohort_runtime_options>(options, COHORT_RUNTIME_DEFAULTS);
  RuntimeOptions result{
      .timeout = Duration(given.timeout),
      .warn_after = Duration(given.warn_after),
      .shared_memory = given.shared_memory,
      .shared_memory_ranks = given.shared_memory_ranks,
      .max_message_bytes = size_from(given.max_message_bytes, "max_message_bytes"),
      .mpi_all_reduce = given.mpi_all_reduce,
      .progress_thread = given.progress_thread,
      .nccl = given.nccl};
  if (given.shared_memory_directory != nullptr) {
    result.shared_memory_directory = given.shared_memory_directory;
  }
  return result;
}

/// Open MPI's communicators are pointers, and it ends the job on a null one.
void require_comm(MPI_Comm comm) {
  if (comm == MPI_Comm{}) fail("the communicator is not valid");
}

/// `fail_on_all_ranks` for the ranks of a communicator that has no group yet.
[[noreturn]] void fail_bootstrap_on_all_ranks(comm::Name name, MPI_Comm comm) {
  const auto settings = comm::resolve_settings({});
  settings->error = std::current_exception();
  comm::require_mpi(name.text);
  int inter = 1;
  if (comm != MPI_COMM_NULL) {
    const auto lock = comm::lock_mpi();
    comm::check_mpi(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter");
  }
  if (inter == 0) {
    comm::open_channel(name, comm::Communicator::duplicate(comm, *settings, name.text), settings);
  }
  std::rethrow_exception(settings->error);
}

/// Set from when Cohort starts MPI until a runtime becomes responsible for finalising it.
std::atomic<bool> mpi_needs_owner = false;

class RuntimeOwner {
 public:
  explicit RuntimeOwner(const Runtime& runtime,
                        std::unique_ptr<comm::ExitBarrier> exit_barrier = {})
      : runtime_(runtime), exit_barrier_(std::move(exit_barrier)) {}
  RuntimeOwner(const RuntimeOwner&) = delete;
  RuntimeOwner& operator=(const RuntimeOwner&) = delete;

  /// Ends as `run` does, so that ranks which still wait for this one learn that it has gone.
  ~RuntimeOwner() {
    if (!exit_barrier_) return;
    try {
      if (comm::may_call_mpi()) {
        comm::Channel& world = channel_of(runtime_.world());
        exit_barrier_->wait(&world, nullptr);
        exit_barrier_.reset();
        comm::end_mpi(*world.settings(), "destroy");
      }
    } catch (const std::exception& error) {
      warn(error.what());
    }
    comm::restore_sigpipe();
  }

  const Runtime& get() const noexcept { return runtime_; }

 private:
  Runtime runtime_;
  std::unique_ptr<comm::ExitBarrier> exit_barrier_;  ///< Null unless this finalises MPI.
};

template <class T, class Value>
cohort_status query(const char* function, const cohort_group* group, Value (Group::*getter)() const,
                    T* result) {
  return guarded(function, [&] {
    const Value value = (get(group).*getter)();
    *required(result, "the result") = value;
  });
}

}  // namespace

COHORT_HANDLE(cohort_runtime, RuntimeOwner);

void fail_on_all_ranks(const Group& group) {
  const std::exception_ptr reason = std::current_exception();
  try {
    comm::check_together(channel_of(group), "a call with a bad argument", "",
                         [&] { std::rethrow_exception(reason); });
  } catch (const MismatchError&) {
    // The other ranks are in the real collective. This rank's own error is the more useful.
  }
  std::rethrow_exception(reason);
}

Runtime make_runtime(MPI_Comm comm, const cohort_runtime_options* options, const void* result) {
  require_comm(comm);
  RuntimeOptions converted;
  try {
    required(result, "the result");
    converted = options_from(options);
  } catch (const ArgumentError&) {
    fail_bootstrap_on_all_ranks("Runtime", comm);
  }
  return Runtime(comm, converted);
}

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail;
using namespace cohort::detail::c;

cohort_status cohort_runtime_create(MPI_Comm comm, const cohort_runtime_options* options,
                                    cohort_runtime** runtime) {
  return guarded_create(__func__, runtime,
                        [&] { make(runtime, make_runtime(comm, options, runtime)); });
}

cohort_status cohort_runtime_start(const cohort_runtime_options* options,
                                   cohort_runtime** runtime) {
  return guarded_create(__func__, runtime, [&] {
    if (comm::start_mpi(0, nullptr, {})) mpi_needs_owner = true;
    comm::refuse_split_launch("runtime_start");
    const Runtime started = make_runtime(MPI_COMM_WORLD, options, runtime);
    comm::Channel& channel = channel_of(started.world());
    tensor::limit_blas_threads(channel.topology().core_share);
    std::unique_ptr<comm::ExitBarrier> exit_barrier;
    if (mpi_needs_owner.exchange(false)) {
      exit_barrier = std::make_unique<comm::ExitBarrier>(*channel.settings(), "Runtime");
    }
    make(runtime, started, std::move(exit_barrier));
  });
}

cohort_status cohort_runtime_world(const cohort_runtime* runtime, cohort_group** group) {
  return guarded_create(__func__, group,
                        [&] { make(required(group, "group"), get(runtime).get().world()); });
}

cohort_status cohort_runtime_group(const cohort_runtime* runtime, MPI_Comm comm,
                                   cohort_group** group) {
  return guarded_create(__func__, group, [&] {
    require_comm(comm);
    const Runtime* owner = nullptr;
    try {
      owner = &get(runtime).get();
      required(group, "group");
    } catch (const Error&) {
      fail_bootstrap_on_all_ranks("Runtime::group", comm);
    }
    make(group, owner->group(comm));
  });
}

cohort_status cohort_comm_from_fortran(MPI_Fint handle, MPI_Comm* comm) {
  return guarded(__func__, [&] {
    comm::require_mpi("MPI_Comm_f2c");
    const auto lock = comm::lock_mpi();
    require_comm(*required(comm, "comm") = MPI_Comm_f2c(handle));
  });
}

cohort_status cohort_comm_to_fortran(MPI_Comm comm, MPI_Fint* handle) {
  return guarded(__func__, [&] {
    comm::require_mpi("MPI_Comm_c2f");
    require_comm(comm);
    const auto lock = comm::lock_mpi();
    *required(handle, "handle") = MPI_Comm_c2f(comm);
  });
}

cohort_status cohort_group_rank(const cohort_group* group, int* rank) {
  return query(__func__, group, &Group::rank, rank);
}

cohort_status cohort_group_size(const cohort_group* group, int* size) {
  return query(__func__, group, &Group::size, size);
}

cohort_status cohort_group_local_rank(const cohort_group* group, int* rank) {
  return query(__func__, group, &Group::local_rank, rank);
}

cohort_status cohort_group_local_size(const cohort_group* group, int* size) {
  return query(__func__, group, &Group::local_size, size);
}

cohort_status cohort_group_mpi_comm(const cohort_group* group, MPI_Comm* comm) {
  return query(__func__, group, &Group::mpi_comm, comm);
}

cohort_status cohort_group_is_broken(const cohort_group* group, bool* broken) {
  return query(__func__, group, &Group::is_broken, broken);
}

cohort_status cohort_group_timeout(const cohort_group* group, double* seconds) {
  return guarded(__func__, [&] { *required(seconds, "seconds") = get(group).timeout().count(); });
}

cohort_status cohort_group_set_timeout(const cohort_group* group, double seconds) {
  return guarded(__func__, [&] { get(group).set_timeout(Duration(seconds)); });
}

cohort_status cohort_group_split(const cohort_group* group, int color, int key,
                                 cohort_group** part) {
  return guarded_create(__func__, part,
                        [&] { make(part, group_for(group, part, "part").split(color, key)); });
}

cohort_status cohort_group_subgroup(const cohort_group* group, const int* ranks, int count,
                                    cohort_group** part) {
  return guarded_create(__func__, part, [&] {
    const Group& whole = group_for(group, part, "part");
    const auto list = or_fail_on_all_ranks(whole, [&] { return list_of(ranks, count, "ranks"); });
    if (const auto member = whole.subgroup({list.begin(), list.end()})) make(part, *member);
  });
}

cohort_status cohort_group_duplicate(const cohort_group* group, cohort_group** copy) {
  return guarded_create(__func__, copy,
                        [&] { make(copy, group_for(group, copy, "copy").duplicate()); });
}

cohort_status cohort_group_translate(const cohort_group* group, int rank, const cohort_group* other,
                                     int* translated) {
  return guarded(__func__, [&] {
    *required(translated, "translated") = get(group).translate(rank, get(other)).value_or(-1);
  });
}
