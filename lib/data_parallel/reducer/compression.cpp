#include <cohort/data_parallel/communication_hook.hpp>

#include <cohort/comm/all_reduce.hpp>

#include "comm/internal.hpp"
#include "core/array/dispatch.hpp"
#include "gpu/copy.hpp"

namespace cohort {
namespace {

using namespace detail;

/// Scratch and arithmetic on the bucket's device.
struct Workspace {
  Block allocate(std::size_t bytes) const {
    return on_gpu ? comm::comm_streams().scratch(bytes) : host_pool().allocate(bytes);
  }

  View view(const void* data, DType dtype, std::int64_t count) const {
    const View plain(const_cast<void*>(data), Layout(dtype, {count}));
    return on_gpu ? plain.on(Device::cuda, comm::comm_streams().main()) : plain;
  }

  /// Sums the ranks' blocks in float32, and rounds once.
  void add(const comm::Blocks& blocks, DType narrow, comm::Bytes sum) const {
    const auto ranks = static_cast<int>(blocks.all().size());
    if (!on_gpu) {
      std::vector<const std::byte*> sources(ranks);
      std::ranges::transform(blocks.all(), sources.begin(), &comm::Bytes::data);
      std::byte* const destination = sum.data();
      return detail::comm::reduce({narrow, ReduceOp::sum}, sources, {&destination, 1}, sum.size());
    }
    const auto each = static_cast<std::int64_t>(sum.size() / size_of(narrow));
    const Block wide = allocate(each * ranks * sizeof(float));
    std::byte* const first = wide.data.get();
    gpu::copy(view(first, DType::float32, each * ranks),
              view(blocks[0].data(), narrow, each * ranks));
    comm::combine_on_gpu({DType::float32, ReduceOp::sum}, {first, each * sizeof(float)}, first,
                         ranks, comm::comm_streams().main());
    gpu::copy(view(sum.data(), narrow, each), view(first, DType::float32, each));
  }

  bool on_gpu;
};

// An all-reduce would widen its partial sums on the wire. Here each slice goes narrow to the rank
// that sums it, and narrow from there to all, so every element is rounded twice, whatever P is.
Task compressed_sum(comm::Channel& channel, comm::Name name, const View& values, DType narrow) {
  const int ranks = channel.size();
  const std::int64_t count = values.numel();
  const std::int64_t each = (count + ranks - 1) / ranks;
  const Layout padded(narrow, Shape(each * ranks));
  const Workspace workspace{values.device() != Device::cpu};
  comm::CollectiveCheck check(channel, name, count, narrow);
  check.place_on(values.device());
  Block mine;
  Block others;
  comm::Blocks outgoing;
  comm::Blocks incoming;
  check.prepare([&] {
    require_real(values.dtype(), name.text);
    if (!values.is_contiguous()) fail("{}: the bucket is not contiguous", name.text);
    mine = workspace.allocate(padded.nbytes());
    others = workspace.allocate(padded.nbytes());
    outgoing.cut(name, "bucket", padded, {mine.data.get(), mine.size}, ranks, {}, each);
    incoming.cut(name, "bucket", padded, {others.data.get(), others.size}, ranks, {}, each);
    gpu::copy(workspace.view(mine.data.get(), narrow, count),
              workspace.view(values.data(), values.dtype(), count));
    gpu::fill(
        workspace.view(mine.data.get() + count * size_of(narrow), narrow, each * ranks - count), 0);
  });
  co_await check.compare(
      [&] { return fmt::format("{} as {}", to_string(values), to_string(narrow)); });

  const comm::LocalCopy own{incoming[channel.rank()].data(), outgoing[channel.rank()]};
  co_await check.transport().all_to_all(outgoing.messages(), incoming.messages(), own);
  workspace.add(incoming, narrow, own.from);
  co_await check.transport().all_gather(outgoing.messages());
  gpu::copy(workspace.view(values.data(), values.dtype(), count),
            workspace.view(mine.data.get(), narrow, count));
}

Future<void> compress(const GradientBucket& bucket, comm::Name name, DType narrow) {
  if (size_of(bucket.values.dtype()) == size_of(narrow))
    return all_reduce_async(bucket.group, bucket.values);
  return launch(bucket.group, name, compressed_sum, bucket.values, narrow);
}

}  // namespace

Future<void> float16_compression(const GradientBucket& bucket) {
  return compress(bucket, "float16_compression", DType::float16);
}

Future<void> bfloat16_compression(const GradientBucket& bucket) {
  return compress(bucket, "bfloat16_compression", DType::bfloat16);
}

}  // namespace cohort
