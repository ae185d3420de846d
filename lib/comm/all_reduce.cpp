#include <cohort/comm/all_reduce.hpp>

#include "comm/launch.hpp"
#include "comm/staging.hpp"
#include "core/report.hpp"

namespace cohort {
namespace {

using namespace detail;

Task all_reduce_task(Channel& channel, Name name, const Argument<View>& data, ReduceOp op) {
  Call call(channel, name, data.view.dtype(), data.view.numel(), op);
  Staging staging;
  Reduction reduction;
  call.prepare([&] {
    staging.open(name, data, Access::read_write);
    reduction = make_reduction(name.text, data.view.dtype(), op, channel.size());
  });
  const Bytes bytes = staging.bytes();
  const bool rides = call.offer_reduction(reduction, bytes, bytes.data());
  co_await call.agree([&] { return fmt::format("{}, {}", to_string(data.view), to_string(op)); });
  if (!rides) co_await channel.backend().all_reduce(bytes, reduction, 1);
  staging.write_back();
}

}  // namespace

void all_reduce(const Group& group, const Output& data, ReduceOp op) {
  run_now(group, "all_reduce", all_reduce_task, data, op);
}

Future<void> all_reduce_async(const Group& group, const AsyncOutput& data, ReduceOp op) {
  return launch(group, "all_reduce", all_reduce_task, data, op);
}

}  // namespace cohort
