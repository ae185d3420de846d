// The part of NCCL's interface that Cohort calls, with the rules that its manual states and the
// behaviour that its source has.

#include "simulator/nccl.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include <cohort/core/error.hpp>

#include "comm/transport/nccl/library.hpp"
#include "simulator/machine.hpp"
#include "simulator/nccl_kernel.hpp"

using namespace cohort::simulator;
using namespace cohort::simulator::nccl;

// NOLINTBEGIN(readability-identifier-naming)

struct ncclComm {
  ncclComm(std::string id, int ranks, int rank) : fabric(std::move(id), ranks, rank) {}

  Fabric fabric;
  int device = current_device();
  bool blocking = true;
  bool finalized = false;
  bool aborted = false;
  ncclResult_t error = ncclSuccess;
  std::function<bool()> unfinished;  ///< The rest of the last call, until it returns true.
  bool polled = false;
  std::thread::id caller;       ///< Of the last call.
  int kernels = 0;              ///< Those that have not ended.
  std::vector<int> neighbours;  ///< The ranks on this host.
};

namespace {

/// Guarded by the machine's lock, under which kernels run too.
struct Library {
  std::map<ncclComm*, std::shared_ptr<ncclComm>> communicators;
  std::map<std::string, std::int64_t, std::less<>> calls;
  std::set<std::string, std::less<>> doomed;
  std::string last_error;
  bool breaks_next_kernel = false;
  bool spoils_next_kernel = false;
  bool stalled = false;
  bool network_stalled = false;
  bool freeing_stalled = false;
};

Library& library() {
  static auto* const instance = new Library;
  return *instance;
}

std::unique_lock<std::recursive_mutex> lock() {
  return std::unique_lock(Machine::instance().mutex);
}

struct OpenGroup {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  ncclComm* comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Call> calls;
  bool aborts = false;
};

thread_local OpenGroup group;
thread_local bool has_launched_without_blocking = false;

std::string_view environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

int simulated_version() {
  const std::string chosen(environment("SIMULATED_NCCL"));
  return chosen.empty() ? NCCL_VERSION_CODE : std::stoi(chosen);
}

/// Blocks the calling thread, which must not hold the lock, and no other.
template <class Condition>
void block_until(const Condition& condition) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const auto held = lock();
    if (condition()) return;
  }
}

/// A call that waits in CUDA waits for every kernel on the GPU.
void require_no_hung_kernel(const char* waiter) {
  for (const auto& [handle, comm] : library().communicators) {
    if (library().stalled && comm->kernels > 0 && !comm->aborted)
      violation(fmt::format("{} waits for ever for a kernel that has not been aborted", waiter));
  }
}

ncclResult_t refuse(ncclComm* comm, ncclResult_t error, std::string text) {
  library().last_error = std::move(text);
  if (comm != nullptr && comm->error == ncclSuccess) comm->error = error;
  return error;
}

/// Counts the call, and tells whether it is to fail.
bool is_doomed(const char* function) {
  ++library().calls[function];
  return library().doomed.erase(function) > 0;
}

ncclResult_t injected(ncclComm* comm) { return refuse(comm, ncclSystemError, "injected failure"); }

std::shared_ptr<ncclComm> find(ncclComm* comm) {
  const auto found = library().communicators.find(comm);
  if (found == library().communicators.end()) violation("NCCL is given a dead communicator");
  return found->second;
}

ncclResult_t check_ready(ncclComm* comm) {
  if (find(comm)->error != ncclSuccess) return comm->error;
  if (comm->unfinished) return refuse(comm, ncclInvalidArgument, "the last call is in progress");
  if (comm->finalized) return refuse(comm, ncclInvalidArgument, "it has been finalised");
  return ncclSuccess;
}

ncclResult_t finish_later(ncclComm* comm, std::function<bool()> rest) {
  if (!comm->blocking) {
    comm->caller = std::this_thread::get_id();
    for (const auto& [handle, other] : library().communicators) {
      if (other->unfinished && other->caller == comm->caller && simulated_version() < 22700)
        violation("before NCCL 2.27, a thread's second call overwrites the one in progress");
    }
    comm->unfinished = std::move(rest);
    comm->polled = false;
    return ncclInProgress;
  }
  while (!rest()) std::this_thread::yield();
  return comm->error;
}

/// Ranks tell each other their host and GPU.
std::function<bool()> meet(ncclComm* comm) {
  const std::string host = fmt::format("{} ", environment("NCCL_HOSTID"));
  const std::string own = host + std::to_string(first_gpu() + comm->device);
  for (int peer = 0; peer < comm->fabric.ranks; ++peer) comm->fabric.send(peer, own);
  return [comm, host, seats = std::multiset<std::string>()]() mutable {
    while (std::ssize(seats) < comm->fabric.ranks) {
      const auto peer = static_cast<int>(seats.size());
      const auto seat = comm->fabric.receive(peer);
      if (!seat) return false;
      if (seat->starts_with(host)) comm->neighbours.push_back(peer);
      seats.insert(*seat);
    }
    if (std::ranges::adjacent_find(seats) != seats.end())
      refuse(comm, ncclInvalidUsage, "Duplicate GPU detected");
    if (environment("NCCL_DEBUG") == "INFO") {
      fmt::print(stderr, "simulated NCCL INFO rank {} nranks {} - Init COMPLETE\n",
                 comm->fabric.rank, comm->fabric.ranks);
    }
    return true;
  };
}

/// After an error, a kernel ends only by an abort.
void enqueue_kernel(const std::shared_ptr<ncclComm>& comm, const OpenGroup& work) {
  Operation operation{"an NCCL kernel", {}, {}};
  for (const Call& call : work.calls) {
    operation.buffers.push_back(input_of(call, comm->fabric));
    operation.buffers.push_back(output_of(call, comm->fabric));
  }
  operation.poll = [comm, kernel = Kernel(work.calls),
                    breaks = std::exchange(library().breaks_next_kernel, false),
                    spoils = std::exchange(library().spoils_next_kernel, false)]() mutable {
    if (comm->aborted) return true;
    if (breaks) refuse(comm.get(), ncclRemoteError, "injected network failure");
    try {
      comm->fabric.set_held(library().network_stalled);
      if (library().stalled || comm->error != ncclSuccess || !kernel.poll(comm->fabric))
        return false;
      if (spoils) refuse(comm.get(), ncclRemoteError, "injected network failure");
      --comm->kernels;
      return true;
    } catch (const std::runtime_error& error) {
      refuse(comm.get(), ncclInvalidUsage, error.what());
      return false;
    }
  };
  ++comm->kernels;
  enqueue(work.stream, std::move(operation));
}

/// The only overlap that NCCL allows is its in-place form.
bool overlaps_wrongly(const Call& call, const Fabric& fabric) {
  const Buffer input = input_of(call, fabric);
  const Buffer output = output_of(call, fabric);
  const auto from = reinterpret_cast<std::uintptr_t>(input.data);
  const auto to = reinterpret_cast<std::uintptr_t>(output.data);
  if (from >= to + output.bytes || to >= from + input.bytes) return false;
  if (call.terms.kind == Kind::all_gather) return from != to + fabric.rank * input.bytes;
  if (call.terms.kind == Kind::reduce_scatter) return to != from + fabric.rank * output.bytes;
  return from != to;
}

ncclResult_t admit(const char* function, const Call& call, ncclComm* comm, cudaStream_t stream) {
  if (is_doomed(function)) return injected(comm);
  if (const ncclResult_t state = check_ready(comm); state != ncclSuccess) return state;
  const Terms& terms = call.terms;
  if (width_of(terms.type) == 0 || terms.op > ncclMin || terms.rank < 0 ||
      terms.rank >= comm->fabric.ranks) {
    return refuse(comm, ncclInvalidArgument, "a bad type, operation or rank");
  }
  if (overlaps_wrongly(call, comm->fabric))
    violation(std::string(function) + " has buffers that overlap");
  if (current_device() != comm->device)
    violation(std::string(function) + " is called on another device");
  if (group.comm != nullptr && (group.comm != comm || group.stream != stream)) {
    violation("a group with several communicators or streams is not simulated");
  }
  group.comm = comm;
  group.stream = stream;
  if (terms.count > 0 || terms.kind >= Kind::send) group.calls.push_back(call);
  return ncclSuccess;
}

ncclResult_t issue(const char* function, const Call& call, ncclComm* comm, cudaStream_t stream) {
  const auto held = lock();
  ncclGroupStart();
  const ncclResult_t result = admit(function, call, comm, stream);
  if (group.error == ncclSuccess) group.error = result;
  const ncclResult_t ended = ncclGroupEnd();
  return result != ncclSuccess ? result : ended;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = simulated_version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "simulated error"; }

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  const auto held = lock();
  thread_local std::string copy;
  return (copy = library().last_error).c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const auto held = lock();
  if (is_doomed(__func__)) return injected(nullptr);
  std::random_device entropy;
  *id = {};
  fmt::format_to(id->internal, "{:08x}{:08x}", entropy(), entropy());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const auto held = lock();
  if (is_doomed(__func__)) return injected(nullptr);
  if (config->size != sizeof *config || id.internal[0] == 0 || rank < 0 || rank >= ranks) {
    return refuse(nullptr, ncclInvalidArgument, "a bad configuration, id or rank");
  }
  const auto made = std::make_shared<ncclComm>(id.internal, ranks, rank);
  const char* const forced = std::getenv("NCCL_COMM_BLOCKING");
  made->blocking = forced != nullptr ? std::strcmp(forced, "0") != 0 : config->blocking != 0;
  if (has_launched_without_blocking && !made->blocking && simulated_version() < 22600)
    violation("before NCCL 2.26, a communicator that is made after a launch reads a stale list");
  library().communicators[*comm = made.get()] = made;
  return finish_later(*comm, meet(*comm));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto held = lock();
  // The first poll finishes nothing, so that callers meet both answers.
  if (find(comm)->unfinished && std::exchange(comm->polled, true) && comm->unfinished())
    comm->unfinished = nullptr;
  *state = comm->error == ncclSuccess && comm->unfinished ? ncclInProgress : comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const auto held = lock();
  if (is_doomed(__func__)) return injected(comm);
  if (const ncclResult_t state = check_ready(comm); state != ncclSuccess) return state;
  comm->finalized = true;
  return finish_later(comm, [] { return true; });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  {
    const auto held = lock();
    ++library().calls[__func__];
    if (find(comm)->error != ncclSuccess) return comm->error;
    if (comm->unfinished) return refuse(comm, ncclInvalidArgument, "the last call is in progress");
    comm->fabric.close();
  }
  block_until([comm] {
    const auto is_closed = [comm](int peer) { return comm->fabric.is_closed(peer); };
    if (library().freeing_stalled || comm->kernels > 0 || !comm->fabric.is_flushed() ||
        !std::ranges::all_of(comm->neighbours, is_closed)) {
      return false;
    }
    library().communicators.erase(comm);
    return true;
  });
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ncclGroupStart();
  {
    const auto held = lock();
    ++library().calls[__func__];
    find(comm)->aborted = true;
    // This wait is not put off to the end of the group.
    if (comm->unfinished) require_no_hung_kernel("the abort of a call in progress");
    comm->unfinished = nullptr;
    comm->fabric.cut();
    comm->fabric.close();
    library().communicators.erase(comm);
    group.aborts = true;
  }
  return ncclGroupEnd();
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 1 && group.aborts) block_until([] { return !library().freeing_stalled; });
  const auto held = lock();
  if (group.depth == 0) return refuse(nullptr, ncclInvalidUsage, "no group is open");
  if (--group.depth > 0) return ncclSuccess;
  const OpenGroup work = std::exchange(group, {});
  if (work.aborts) require_no_hung_kernel("an abort");
  if (work.error != ncclSuccess || work.calls.empty()) return work.error;
  if (is_doomed(__func__)) return injected(work.comm);
  has_launched_without_blocking = !work.comm->blocking;
  return finish_later(work.comm, [comm = find(work.comm), work] {
    enqueue_kernel(comm, work);
    return true;
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::all_reduce, count, type, op}, from, to}, comm, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::reduce, count, type, op, root}, from, to}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::reduce_scatter, count, type, op}, from, to}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::broadcast, count, type, ncclSum, root}, from, to}, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::all_gather, count, type}, from, to}, comm, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, {{Kind::send, count, type, ncclSum, peer}, from, nullptr}, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue(__func__, {{Kind::receive, count, type, ncclSum, peer}, nullptr, to}, comm, stream);
}

// NOLINTEND(readability-identifier-naming)

void* cohort::detail::comm::nccl_symbol(const char* name) {
#define ENTRY(function) \
  { #function, reinterpret_cast < void*>(&(function)) }
  static const std::map<std::string_view, void*> functions{ENTRY(ncclGetVersion),
                                                           ENTRY(ncclGetErrorString),
                                                           ENTRY(ncclGetLastError),
                                                           ENTRY(ncclGetUniqueId),
                                                           ENTRY(ncclCommInitRankConfig),
                                                           ENTRY(ncclCommGetAsyncError),
                                                           ENTRY(ncclCommFinalize),
                                                           ENTRY(ncclCommDestroy),
                                                           ENTRY(ncclCommAbort),
                                                           ENTRY(ncclGroupStart),
                                                           ENTRY(ncclGroupEnd),
                                                           ENTRY(ncclAllReduce),
                                                           ENTRY(ncclReduce),
                                                           ENTRY(ncclReduceScatter),
                                                           ENTRY(ncclBroadcast),
                                                           ENTRY(ncclAllGather),
                                                           ENTRY(ncclSend),
                                                           ENTRY(ncclRecv)};
  if (environment("SIMULATED_NCCL") == "absent") throw DeviceError("NCCL is absent");
  if (!functions.contains(name)) violation(std::string(name) + " is not simulated");
  return functions.at(name);
}

namespace cohort::simulator::nccl {

void fail_next(std::string_view function) {
  const auto held = lock();
  library().doomed.emplace(function);
}

void break_next_kernel() {
  const auto held = lock();
  library().breaks_next_kernel = true;
}

void spoil_next_kernel() {
  const auto held = lock();
  library().spoils_next_kernel = true;
}

void set_stalled(bool stalled) {
  const auto held = lock();
  library().stalled = stalled;
}

void set_network_stalled(bool stalled) {
  const auto held = lock();
  library().network_stalled = stalled;
  for (const auto& [handle, comm] : library().communicators) comm->fabric.set_held(stalled);
}

void set_freeing_stalled(bool stalled) {
  const auto held = lock();
  library().freeing_stalled = stalled;
}

std::int64_t calls_of(std::string_view function) {
  const auto held = lock();
  return library().calls[std::string(function)];
}

int live_communicators() {
  const auto held = lock();
  return static_cast<int>(library().communicators.size());
}

}  // namespace cohort::simulator::nccl
