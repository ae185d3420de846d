#include "data_parallel/bucket_reduction.hpp"

#include "comm/launch.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

constexpr Name reduction_name = "gradient reduction";

Bytes bytes_in(const Block& block) { return {block.data.get(), block.size}; }

Task mean_task(Channel& channel, Name name, const BucketShare& share) {
  Call call(channel, name, share.index, share.dtype, share.memory.size, share.samples.has_value());
  call.prepare([&] {
    if (share.failure) std::rethrow_exception(share.failure);
  });
  const std::int64_t samples = share.samples.value_or(1);
  call.ballot.tally = static_cast<std::uint64_t>(samples);
  co_await call.agree([&] {
    return fmt::format("bucket {}, {} bytes of {}, {} a sample count", share.index,
                       share.memory.size, to_string(share.dtype),
                       share.samples ? "with" : "without");
  });
  const double weight = call.ballot.tally == 0
                            ? 1.0 / channel.size()
                            : static_cast<double>(samples) / static_cast<double>(call.ballot.tally);
  const Reduction sum{share.dtype, ReduceOp::sum};
  co_await channel.backend().all_reduce(bytes_in(share.memory), sum, weight);
}

Task union_task(Channel& channel, Name name, const Block& flags,
                const std::exception_ptr& failure) {
  Call call(channel, name, flags.size);
  call.prepare([&] {
    if (failure) std::rethrow_exception(failure);
  });
  const Reduction any{DType::uint8, ReduceOp::bit_or};
  const bool rides = call.offer_reduction(any, bytes_in(flags), flags.data.get());
  co_await call.agree([] { return std::string("the end of a pass"); });
  if (!rides) co_await channel.backend().all_reduce(bytes_in(flags), any, 1);
}

/// Within a host, reducing is work for the very cores that compute, so a thread would gain nothing.
template <class... Arguments>
Future<void> start(const Group& group, const Arguments&... arguments) {
  if (std::ssize(group.channel().topology().sharing) == group.size()) {
    return launch<Service::caller>(group, reduction_name, arguments...);
  }
  return launch(group, reduction_name, arguments...);
}

}  // namespace

Future<void> start_weighted_mean(const Group& group, const BucketShare& share) {
  return start(group, &mean_task, share);
}

Future<void> start_flag_union(const Group& group, const Block& flags,
                              const std::exception_ptr& failure) {
  return start(group, &union_task, flags, failure);
}

}  // namespace cohort::detail
