#include "comm/nccl/communicator.hpp"

#include <nccl.h>

#include <bit>
#include <mutex>

#include "comm/nccl/library.hpp"
#include "core/gpu/cuda/launch_function.hpp"
#include "core/gpu/gpu.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

/// Older ones cannot abort several communicators at once.
constexpr int oldest_version = NCCL_VERSION(2, 22, 0);

#define COHORT_NCCL_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(nccl_symbol(#name))

struct Library {
  COHORT_NCCL_FUNCTION(get_version, ncclGetVersion);
  COHORT_NCCL_FUNCTION(get_unique_id, ncclGetUniqueId);
  COHORT_NCCL_FUNCTION(comm_init_rank_config, ncclCommInitRankConfig);
  COHORT_NCCL_FUNCTION(comm_finalize, ncclCommFinalize);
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

/// NCCL allows one thread at a time on a device, whichever communicators they use.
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
  static const int usable = [] {
    int version = 0;
    try {
      check(nccl().get_version(&version), "ncclGetVersion");
    } catch (const DeviceError&) {
      return 0;
    }
    return version >= oldest_version ? version : 0;
  }();
  return usable;
}

NcclId make_nccl_id() {
  const auto lock = enter_nccl();
  ncclUniqueId id{};
  check(nccl().get_unique_id(&id), "ncclGetUniqueId");
  return std::bit_cast<NcclId>(id);
}

NcclCommunicator::NcclCommunicator(const NcclId& id, int ranks, int rank) {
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
  NcclCommunicator* const self = this;
  if (!aborted_) abort({&self, 1}, nullptr);
}

void NcclCommunicator::launch(std::span<const NcclCall> calls, Stream stream) {
  const auto lock = enter_nccl();
  if (aborted_) std::rethrow_exception(failure_);
  unsettled_ = launched_ = true;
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

void NcclCommunicator::finalize() {
  const auto lock = enter_nccl();
  if (aborted_) std::rethrow_exception(failure_);
  unsettled_ = true;
  check(nccl().comm_finalize(handle_), "ncclCommFinalize");
}

bool NcclCommunicator::is_settled() {
  const auto lock = enter_nccl();
  if (aborted_) std::rethrow_exception(failure_);
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = nccl().comm_get_async_error(handle_, &state);
  unsettled_ = result != ncclSuccess || state != ncclSuccess;
  check(result, "ncclCommGetAsyncError");
  check(state, "NCCL");
  return !unsettled_;
}

void NcclCommunicator::abort(std::span<NcclCommunicator* const> all,
                             const std::exception_ptr& why) noexcept try {
  const auto lock = enter_nccl();
  ncclResult_t result = nccl().group_start();
  for (NcclCommunicator* const communicator : all) {
    if (communicator->aborted_) continue;
    communicator->failure_ = why;
    communicator->aborted_ = true;
    const ncclResult_t aborted = nccl().comm_abort(communicator->handle_);
    if (result == ncclSuccess) result = aborted;
  }
  check(nccl().group_end(), "ncclGroupEnd");
  check(result, "ncclCommAbort");
} catch (const Error& error) {
  warn(error.what());
}

}  // namespace cohort::detail
