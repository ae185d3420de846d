#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <span>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/device.hpp>
#include <cohort/core/dtype.hpp>

struct ncclComm;

// All that Cohort asks of NCCL. A build without it has absent.cpp in place of communicator.cpp.

namespace cohort::detail {

/// NCCL's version code, such as 22809, or 0 if there is none from 2.22 on. Needs no GPU.
int nccl_version();

/// What the ranks of a new communicator meet at.
using NcclId = std::array<char, 128>;

NcclId make_nccl_id();

/// One call, with NCCL's meaning of each argument. It takes only the dtypes and reductions that
/// `has_nccl_reduction` accepts.
struct NcclCall {
  enum class Kind : std::uint8_t {
    all_reduce,
    reduce,
    reduce_scatter,
    broadcast,
    all_gather,
    send,
    receive
  };

  Kind kind;
  const std::byte* from;
  std::byte* to;
  std::size_t count;
  int rank = 0;  ///< The root or the peer.
  DType dtype = DType::uint8;
  ReduceOp op = ReduceOp::sum;
};

/// Whether NCCL's own reduction gives what Cohort promises. Its minimum and maximum drop a NaN, and
/// it rounds 16-bit floats at every hop.
constexpr bool has_nccl_reduction(DType dtype, ReduceOp op) noexcept {
  if (dtype == DType::float32 || dtype == DType::float64) return op <= ReduceOp::product;
  return is_integer(dtype) && size_of(dtype) != 2 && op <= ReduceOp::max;
}

/// A non-blocking communicator. Thread-safe. Any error is fatal to it, and is thrown again by every
/// later call.
class NcclCommunicator {
 public:
  /// Starts to join; see `is_settled`.
  NcclCommunicator(const NcclId& id, int ranks, int rank);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  /// Aborts it: `ncclCommDestroy` may wait for other ranks, and groups end locally. After
  /// `finalize` has settled, that loses nothing.
  ~NcclCommunicator();

  /// Starts to put the calls on `stream`, as one group.
  void launch(std::span<const NcclCall> calls, Stream stream);

  /// Starts to flush what is still on its way to other ranks. Nothing may be launched afterwards.
  void finalize();

  /// Whether the last call has taken effect. Until then, nothing else may be launched or be put on
  /// its stream. Throws any asynchronous error.
  bool is_settled();

  /// Whether the last call has failed, or has not been seen to settle.
  bool is_unsettled() const noexcept { return unsettled_; }

  /// Whether anything has been launched since this was last asked.
  bool has_launched() noexcept { return launched_.exchange(false); }

  /// Why it was aborted, if it was.
  std::exception_ptr failure() const noexcept { return aborted_ ? failure_ : nullptr; }

  /// Ends the kernels of all of them at once. One at a time, each would wait for the others'.
  static void abort(std::span<NcclCommunicator* const> all, const std::exception_ptr& why) noexcept;

 private:
  ncclComm* handle_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> unsettled_ = true;
  std::atomic<bool> launched_ = false;
};

}  // namespace cohort::detail
