#include "comm/transport/nccl/communicator.hpp"

#include <nccl.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "comm/transport/nccl/library.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "gpu/cuda/launch_function.hpp"
#include "gpu/gpu.hpp"

namespace cohort::detail::comm {
namespace {

#define COHORT_NCCL_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(nccl_symbol(#name))

struct Library {
  COHORT_NCCL_FUNCTION(get_unique_id, ncclGetUniqueId);
  COHORT_NCCL_FUNCTION(comm_init_rank_config, ncclCommInitRankConfig);
  COHORT_NCCL_FUNCTION(comm_destroy, ncclCommDestroy);
  COHORT_NCCL_FUNCTION(comm_abort, ncclCommAbort);
  COHORT_NCCL_FUNCTION(comm_get_async_error, ncclCommGetAsyncError);
  COHORT_NCCL_FUNCTION(get_error_string, ncclGetErrorString);
  COHORT_NCCL_FUNCTION(get_last_error, ncclGetLastError);
  COHORT_NCCL_FUNCTION(group_start, ncclGroupStart);
  COHORT_NCCL_FUNCTION(group_end, ncclGroupEnd);
  COHORT_NCCL_FUNCTION(all_reduce, ncclAllReduce);
  COHORT_NCCL_FUNCTION(reduce, ncclReduce);
  COHORT_NCCL_FUNCTION(reduce_scatter, ncclReduceScatter);
  COHORT_NCCL_FUNCTION(broadcast, ncclBroadcast);
  COHORT_NCCL_FUNCTION(all_gather, ncclAllGather);
  COHORT_NCCL_FUNCTION(send, ncclSend);
  COHORT_NCCL_FUNCTION(recv, ncclRecv);
};

const Library& nccl() {
  static const Library library;
  return library;
}

/// NCCL lets one thread at a time launch on a device, whichever communicators they use.
std::unique_lock<std::mutex> enter_nccl() {
  static constinit std::mutex mutex;
  gpu::bind();
  return std::unique_lock(mutex);
}

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string_view detail = nccl().get_last_error(nullptr);
  fail<DeviceError>(
      "{} failed: {}{}{}. NCCL_DEBUG=WARN shows more, and COHORT_NCCL=off does without NCCL", call,
      nccl().get_error_string(result), detail.empty() ? "" : ": ", detail);
}

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::int8: return ncclInt8;
    case DType::uint8: return ncclUint8;
    case DType::int32: return ncclInt32;
    case DType::uint32: return ncclUint32;
    case DType::int64: return ncclInt64;
    case DType::uint64: return ncclUint64;
    case DType::float32: return ncclFloat32;
    case DType::float64: return ncclFloat64;
    default: return ncclNumTypes;
  }
}

ncclRedOp_t op_of(ReduceOp op) {
  switch (op) {
    case ReduceOp::sum: return ncclSum;
    case ReduceOp::product: return ncclProd;
    case ReduceOp::min: return ncclMin;
    case ReduceOp::max: return ncclMax;
    default: return ncclMaxRedOp;
  }
}

ncclResult_t issue(const NcclCall& call, ncclComm_t comm, cudaStream_t stream) noexcept {
  using enum NcclCall::Kind;
  const ncclDataType_t type = type_of(call.dtype);
  const ncclRedOp_t op = op_of(call.op);
  const auto& [kind, from, to, count, rank, dtype, reduction] = call;
  switch (kind) {
    case all_reduce: return nccl().all_reduce(from, to, count, type, op, comm, stream);
    case reduce: return nccl().reduce(from, to, count, type, op, rank, comm, stream);
    case reduce_scatter: return nccl().reduce_scatter(from, to, count, type, op, comm, stream);
    case broadcast: return nccl().broadcast(from, to, count, type, rank, comm, stream);
    case all_gather: return nccl().all_gather(from, to, count, type, comm, stream);
    case send: return nccl().send(from, count, type, rank, comm, stream);
    case receive: return nccl().recv(to, count, type, rank, comm, stream);
  }
  return ncclInternalError;
}

}  // namespace

int nccl_version() {
  static const int found = [] {
    try {
      // By itself, since an old release lacks some of the other functions.
      COHORT_NCCL_FUNCTION(get_version, ncclGetVersion);
      int version = 0;
      return get_version(&version) == ncclSuccess ? version : 0;
    } catch (const DeviceError&) {
      return 0;
    }
  }();
  return found;
}

void load_nccl() { nccl(); }

NcclId make_nccl_id() {
  const auto lock = enter_nccl();
  ncclUniqueId id{};
  check(nccl().get_unique_id(&id), "ncclGetUniqueId");
  return std::bit_cast<NcclId>(id);
}

NcclCommunicator::NcclCommunicator(const NcclId& id, int ranks, int rank)
    : id_(hash_of(std::string_view(id.data(), id.size())) | 1U) {
  gpu::load_kernels();
  const auto lock = enter_nccl();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    check(nccl().comm_init_rank_config(&handle_, ranks, std::bit_cast<ncclUniqueId>(id), rank,
                                       &config),
          "ncclCommInitRankConfig");
  } catch (const DeviceError&) {
    if (handle_ != nullptr) check(nccl().comm_abort(handle_), "ncclCommAbort");
    throw;
  }
}

NcclCommunicator::~NcclCommunicator() {
  if (!ended_) abort({this}, nullptr);
}

void NcclCommunicator::launch(std::span<const NcclCall> calls, Stream stream) {
  const auto lock = enter_nccl();
  state_ = State::in_progress;
  if (ended_) std::rethrow_exception(failure_);
  check(nccl().group_start(), "ncclGroupStart");
  ncclResult_t result = ncclSuccess;
  for (const NcclCall& call : calls) {
    result = issue(call, handle_, static_cast<cudaStream_t>(stream.handle));
    if (result != ncclSuccess && result != ncclInProgress) break;
  }
  const ncclResult_t ended = nccl().group_end();
  check(result, "a call of NCCL");
  check(ended, "ncclGroupEnd");
}

bool NcclCommunicator::is_settled() {
  const auto lock = enter_nccl();
  if (ended_) std::rethrow_exception(failure_);
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = nccl().comm_get_async_error(handle_, &state);
  if (result != ncclSuccess) state = result;
  state_ = state == ncclSuccess      ? State::settled
           : state == ncclInProgress ? State::in_progress
                                     : State::failed;
  check(state, "NCCL");
  return state == ncclSuccess;
}

// It launches nothing, so it needs no lock, and holds up no other communicator.
void NcclCommunicator::destroy() noexcept try {
  if (ended_.exchange(true)) return;
  gpu::bind();
  ncclResult_t state = ncclSuccess;
  if (nccl().comm_get_async_error(handle_, &state) == ncclSuccess && state == ncclSuccess) {
    check(nccl().comm_destroy(handle_), "ncclCommDestroy");
  } else {
    check(nccl().comm_abort(handle_), "ncclCommAbort");
  }
} catch (const Error& error) {
  warn(error.what());
}

void NcclCommunicator::abort(std::vector<NcclCommunicator*> all,
                             const std::exception_ptr& why) noexcept try {
  const auto lock = enter_nccl();
  // Even within a group, an abort waits at once for a call in progress. That call may be waiting
  // in CUDA for another communicator's kernel, which must have been told to end by then.
  std::ranges::stable_partition(
      all, [](const NcclCommunicator* one) { return one->state_ != State::in_progress; });
  ncclResult_t result = nccl().group_start();
  for (NcclCommunicator* const communicator : all) {
    if (communicator->ended_) continue;
    communicator->failure_ = why;
    communicator->ended_ = true;
    const ncclResult_t aborted = nccl().comm_abort(communicator->handle_);
    if (result == ncclSuccess) result = aborted;
  }
  check(nccl().group_end(), "ncclGroupEnd");
  check(result, "ncclCommAbort");
} catch (const Error& error) {
  warn(error.what());
}

}  // namespace cohort::detail::comm
