#include "comm/transport/gpu/buckets.hpp"

#include <array>
#include <functional>

#include "comm/transport/gpu/arithmetic.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "gpu/fault.hpp"

namespace cohort::detail::comm {
namespace {

/// One is packed, one moves and one is unpacked.
constexpr std::size_t buckets_in_flight = 3;

struct Bucket {
  Bytes memory;
  std::vector<gpu::ArrayCopy> packing;
  gpu::Event packed;
  gpu::Event moved;
};

/// The side stream packs and unpacks, and the main one moves. The side stream runs in order, so it
/// packs a bucket only after it has unpacked what that memory held before.
class Pipeline {
 public:
  Pipeline(IoVec pieces, std::size_t limit, bool packs, bool unpacks)
      : limit_(limit), packs_(packs), unpacks_(unpacks) {
    for (const Bytes piece : pieces) {
      (piece.size() >= limit ? large : small_).push_back(piece);
      if (piece.size() < limit) left_ += piece.size();
    }
    cursor_ = Cursor(small_);
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Also when cancelled: the scratch goes back to the main stream.
  ~Pipeline() {
    try {
      if (scratch_.data) gpu::order(comm_streams().side(), comm_streams().main());
    } catch (const Error&) {
      gpu::report_failure(std::current_exception());
    }
  }

  Task run(const std::function<Task(Bytes)>& move) {
    if (left_ == 0) co_return;
    const std::size_t count = (left_ + limit_ - 1) / limit_;
    const std::size_t room = round_up(std::min(left_, limit_), 256);
    scratch_ = comm_streams().scratch(room * std::min(count, buckets_in_flight));
    gpu::order(comm_streams().main(), comm_streams().side());
    const auto pack_bucket = [&](std::size_t index) {
      const std::size_t slot = index % buckets_in_flight;
      if (index < count) pack(buckets_[slot], scratch_.data.get() + slot * room);
    };
    pack_bucket(0);
    for (std::size_t index = 0; index < count; ++index) {
      Bucket& bucket = buckets_[index % buckets_in_flight];
      pack_bucket(index + 1);
      bucket.packed.make_stream_wait(comm_streams().main());
      co_await move(bucket.memory);
      bucket.moved.record(comm_streams().main());
      unpack(bucket);
    }
  }

  std::vector<Bytes> large;

 private:
  void pack(Bucket& bucket, std::byte* memory) {
    bucket.memory = {memory, std::min(left_, limit_)};
    left_ -= bucket.memory.size();
    bucket.packing.clear();
    for (Bytes rest = bucket.memory; !rest.empty();) {
      const Bytes run = clip(cursor_.run(), 0, rest.size());
      bucket.packing.push_back(
          {gpu_view(rest.first(run.size()), DType::uint8), gpu_view(run, DType::uint8)});
      cursor_.advance(run.size());
      rest = rest.subspan(run.size());
    }
    if (packs_) gpu::copy_all(comm_streams().side(), bucket.packing);
    bucket.packed.record(comm_streams().side());
  }

  void unpack(Bucket& bucket) const {
    bucket.moved.make_stream_wait(comm_streams().side());
    if (!unpacks_) return;
    for (gpu::ArrayCopy& copy : bucket.packing) {
      copy = {gpu_view(bytes_at(copy.from.data(), copy.from.nbytes()), DType::uint8), copy.to};
    }
    gpu::copy_all(comm_streams().side(), bucket.packing);
  }

  std::size_t limit_;
  bool packs_;
  bool unpacks_;
  std::vector<Bytes> small_;
  Cursor cursor_;
  std::size_t left_ = 0;
  Block scratch_;
  std::array<Bucket, buckets_in_flight> buckets_;
};

}  // namespace

Task broadcast_gpu_buckets(Transport& transport, IoVec pieces, int root, int rank,
                           std::size_t bucket_bytes) {
  Pipeline pipeline(pieces, bucket_bytes, rank == root, rank != root);
  Bytes moving;
  const std::function<Task(Bytes)> move = [&](Bytes bucket) {
    moving = bucket;
    return transport.broadcast(IoVec(&moving, 1), root, bucket_bytes);
  };
  co_await pipeline.run(move);
  if (!pipeline.large.empty()) co_await transport.broadcast(pipeline.large, root, bucket_bytes);
}

Task reduce_gpu_buckets(Transport& transport, IoVec pieces, Reduction reduction,
                        std::size_t bucket_bytes) {
  const std::size_t width = size_of(reduction.dtype);
  Pipeline pipeline(pieces, std::max(width, bucket_bytes / width * width), true, true);
  const std::function<Task(Bytes)> move = [&](Bytes bucket) {
    return transport.all_reduce(bucket, reduction, 1);
  };
  co_await pipeline.run(move);
  for (const Bytes piece : pipeline.large) co_await move(piece);
}

}  // namespace cohort::detail::comm
