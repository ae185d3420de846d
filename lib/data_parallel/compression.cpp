#include <cohort/data_parallel/communication_hook.hpp>

#include "comm/blocks.hpp"
#include "comm/launch.hpp"
#include "core/copy.hpp"
#include "core/dispatch.hpp"

namespace cohort {
namespace {

using namespace detail;

// An all-reduce would widen its partial sums on the wire. Here each slice goes narrow to the rank
// that sums it, and narrow from there to all, so every element is rounded twice, whatever P is.
Task compressed_sum(Channel& channel, Name name, const View& values, DType narrow) {
  const int ranks = channel.size();
  const std::int64_t each = (values.numel() + ranks - 1) / ranks;
  const Layout padded(narrow, Shape(each * ranks));
  Call call(channel, name, values.numel(), narrow);
  Block mine;
  Block others;
  Blocks outgoing;
  Blocks incoming;
  call.prepare([&] {
    require_real(values.dtype(), name.text);
    if (!values.is_contiguous()) fail("{}: the bucket is not contiguous", name.text);
    mine = host_pool().allocate(padded.nbytes());
    others = host_pool().allocate(padded.nbytes());
    outgoing.cut(name, "bucket", padded, {mine.data.get(), mine.size}, ranks, {}, each);
    incoming.cut(name, "bucket", padded, {others.data.get(), others.size}, ranks, {}, each);
    convert(mine.data.get(), narrow, values.data(), values.dtype(), values.numel());
    std::fill(mine.data.get() + values.numel() * size_of(narrow), mine.data.get() + mine.size,
              std::byte{0});
  });
  co_await call.agree(
      [&] { return fmt::format("{} as {}", to_string(values), to_string(narrow)); });

  co_await channel.backend().all_to_all(outgoing.messages(), incoming.messages());
  const Bytes own = outgoing[channel.rank()];
  std::vector<const std::byte*> sources(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    sources[rank] = (rank == channel.rank() ? own : incoming[rank]).data();
  std::byte* const sum = own.data();
  const Reduction addition{narrow, ReduceOp::sum};
  detail::reduce(addition, sources, std::span(&sum, 1), own.size());
  co_await channel.backend().all_gather(outgoing.messages());
  convert(values.data(), values.dtype(), mine.data.get(), narrow, values.numel());
}

}  // namespace

Future<void> float16_compression(const GradientBucket& bucket) {
  return launch(bucket.group, "float16_compression", compressed_sum, bucket.values, DType::float16);
}

Future<void> bfloat16_compression(const GradientBucket& bucket) {
  return launch(bucket.group, "bfloat16_compression", compressed_sum, bucket.values,
                DType::bfloat16);
}

}  // namespace cohort
