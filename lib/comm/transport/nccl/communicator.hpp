#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <vector>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/device.hpp>
#include <cohort/core/dtype.hpp>

struct ncclComm;

// All that Cohort asks of NCCL. A build without it has absent.cpp in place of communicator.cpp.

namespace cohort::detail::comm {

/// NCCL's version code, such as 22809, or 0 if there is no NCCL. Needs no GPU.
int nccl_version();

/// Throws `DeviceError` unless the library has every function that Cohort calls. Needs no GPU.
void load_nccl();

/// The releases whose source agrees with how Cohort calls them. Earlier ones keep a non-blocking
/// call's state in the calling thread, and crash or race when it uses a second communicator.
/// Before admitting a later one, read its `ncclGroupEnd`, `ncclCommDestroy` and `ncclCommAbort`.
constexpr bool is_supported_nccl(std::int64_t version) noexcept {
  return version >= 22703 && version < 23100;
}
constexpr const char* supported_nccl = "2.27.3 to 2.30";

/// An `ncclUniqueId`, by which the ranks of a new communicator find each other.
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

  /// Aborts it, unless it has been ended.
  ~NcclCommunicator();

  /// The same on all of its ranks, and never 0.
  std::uint64_t id() const noexcept { return id_; }

  /// Starts to put the calls on `stream`, as one group.
  void launch(std::span<const NcclCall> calls, Stream stream);

  /// Whether the last call has taken effect. Until then, nothing else may be launched or be put on
  /// its stream. Throws any asynchronous error.
  bool is_settled();

  /// Whether the last call has failed, or has not been seen to settle.
  bool is_unsettled() const noexcept { return state_ != State::settled; }

  /// Why it was aborted, if it was.
  std::exception_ptr failure() const noexcept { return ended_ ? failure_ : nullptr; }

  /// Ends it once all that it has sent has left this rank. Only `ncclCommDestroy` waits for that:
  /// an abort drops what is unsent, even after `ncclCommFinalize`. This takes up to half a second,
  /// and can wait for the host's other ranks. No other thread may use the communicator any more.
  void destroy() noexcept;

  /// Ends the kernels of all of them at once. One at a time, each would wait for the others'.
  static void abort(std::vector<NcclCommunicator*> all, const std::exception_ptr& why) noexcept;

  /// How many collective launches this rank has taken part in, the empty ones included.
  std::atomic<std::uint64_t> position = 0;

 private:
  enum class State : std::uint8_t { settled, in_progress, failed };

  ncclComm* handle_ = nullptr;
  std::uint64_t id_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> ended_ = false;
  std::atomic<State> state_ = State::in_progress;
};

}  // namespace cohort::detail::comm
