#include "data_parallel/reducer/bucket_reduction.hpp"

#include <cohort/comm/allocate_shared.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::data_parallel {
namespace {

comm::Bytes bytes_in(const Block& block) { return {block.data.get(), block.size}; }

const char* counting(bool counted) {
  return counted ? "with a sample count" : "without a sample count";
}

Task mean_task(comm::Channel& channel, comm::Name name, const BucketShare& share) {
  comm::CollectiveCheck check(channel, name, share.index, share.dtype, share.memory.size,
                              share.weight.counted, share.scatter);
  check.prepare([&] {
    if (share.failure) std::rethrow_exception(share.failure);
  });
  trace::mark_bucket(share.index, share.memory.size);
  check.record.rank_sum = share.weight.packed();
  co_await check.compare([&] {
    return fmt::format("bucket {}, {} bytes of {}, {}{}", share.index, share.memory.size,
                       to_string(share.dtype), share.scatter ? "sharded, " : "",
                       counting(share.weight.counted));
  });
  const double weight = share.weight.share_of(check.record.rank_sum);
  const comm::Reduction sum{share.dtype, ReduceOp::sum};
  const comm::Bytes bytes = bytes_in(share.memory);
  if (!share.scatter) {
    co_await channel.backend().all_reduce(bytes, sum, weight);
    co_return;
  }
  comm::reduce_alone(sum, bytes, weight);
  const std::vector<comm::Bytes> slices = comm::slices_of(bytes, channel.size());
  co_await channel.backend().reduce_scatter(slices, slices[channel.rank()].data(), sum);
}

Task gathering_task(comm::Channel& channel, comm::Name name, const BucketPlan& plan,
                    const View& memory) {
  comm::CollectiveCheck check(channel, name, plan.bytes, plan.buckets.size(), 0);
  check.place_on(memory.device());
  co_await check.compare([&] { return fmt::format("gathering {} bytes", plan.bytes); });
  for (const BucketPlan::Bucket& bucket : plan.buckets) {
    const comm::Bytes bytes =
        comm::bytes_at(memory.data(), plan.bytes).subspan(bucket.offset, bucket.bytes);
    const std::vector<comm::Bytes> slices = comm::slices_of(bytes, channel.size());
    const std::vector<comm::IoVec> messages = comm::as_messages(slices);
    co_await check.transport().all_gather(messages);
  }
}

Task union_task(comm::Channel& channel, comm::Name name, const Block& flags, bool counted,
                const std::exception_ptr& failure) {
  comm::CollectiveCheck check(channel, name, flags.size, counted);
  check.prepare([&] {
    if (failure) std::rethrow_exception(failure);
  });
  const comm::Reduction any{DType::uint8, ReduceOp::bit_or};
  const bool is_inline = check.offer_reduction(any, bytes_in(flags), flags.data.get());
  co_await check.compare([&] { return fmt::format("the end of a pass, {}", counting(counted)); });
  if (!is_inline) co_await channel.backend().all_reduce(bytes_in(flags), any, 1);
}

/// Within a host, the cores that compute also do the reducing, so the progress thread would gain
/// nothing.
template <class... Arguments>
Future<void> start(const Group& group, const Arguments&... arguments) {
  if (std::ssize(channel_of(group).topology().sharing) == group.size()) {
    return launch<comm::ProgressBy::caller>(group, reduction_name, arguments...);
  }
  return launch(group, reduction_name, arguments...);
}

}  // namespace

Block allocate_buckets(const Group& group, std::size_t bytes, Device device) {
  if (device == Device::cpu)
    return allocate_shared(group, {bytes}, DType::uint8).storage()->block();
  Block block;
  comm::check_together(channel_of(group), "allocating buckets", "", [&] {
    block = Tensor::zeros({bytes}, DType::uint8, device).storage()->block();
  });
  return block;
}

Future<void> start_weighted_mean(const Group& group, const BucketShare& share) {
  return start(group, &mean_task, share);
}

void gather_slices(const Group& group, const BucketPlan& plan, const Block& memory) {
  comm::run_now(group, reduction_name, gathering_task, plan, gpu::bytes_of(memory));
}

Future<void> start_flag_union(const Group& group, const Block& flags, bool counted,
                              const std::exception_ptr& failure) {
  return start(group, &union_task, flags, counted, failure);
}

}  // namespace cohort::detail::data_parallel
