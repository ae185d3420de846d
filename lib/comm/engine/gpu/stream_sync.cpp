#include "comm/engine/gpu/stream_sync.hpp"

#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "core/error/report.hpp"
#include "gpu/fault.hpp"

namespace cohort::detail {
namespace {

/// The ballot waits for the turn too. Ranks that issue collectives in different orders then time
/// out on the host, where they can be named, and not in NCCL.
Task in_turn(Channel& channel, Name name, Turn turn, std::shared_ptr<Handover> handover,
             Task body) {
  co_await until([&turn] { return turn.has_come(); });
  GpuRoutes& routes = channel.gpu_routes();
  if (const auto failure = routes.status()->failure()) std::rethrow_exception(failure);
  const StreamScope scope(channel, name, *handover, lane().main());
  Task launches = routes.launching(channel, routes.communicator(), std::move(body));
  co_await launches;
}

Task refuse(Channel& channel, Name name, std::exception_ptr error) {
  Call call(channel, name);
  call.prepare([&] { std::rethrow_exception(error); });
  co_await call.agree([] { return std::string("with no usable GPU"); });
}

}  // namespace

void Handover::add(Stream stream) noexcept try {
  if (error_ || std::ranges::count(sources_, stream, &Source::stream) > 0) return;
  lane();
  gpu::Event ready;
  ready.record(stream);
  sources_.push_back({stream, std::move(ready)});
} catch (...) {
  error_ = std::current_exception();
}

void Handover::enter(Stream lane_stream) const {
  for (const Source& source : sources_) source.ready.hold_back(lane_stream);
}

std::shared_ptr<const gpu::Event> Handover::leave(Stream lane_stream) {
  const auto done = std::make_shared<gpu::Event>();
  done->record(lane_stream);
  const std::lock_guard lock(mutex_);
  return done_ = done;
}

void Handover::join() noexcept try {
  const std::lock_guard lock(mutex_);
  if (const auto done = std::exchange(done_, nullptr)) {
    for (const Source& source : sources_) done->hold_back(source.stream);
  }
  arrays_.clear();
} catch (const Error&) {
  gpu::report_failure(std::current_exception());
}

Task on_lane(Channel& channel, Name name, std::shared_ptr<Handover> handover, Task body) {
  if (handover->error()) return refuse(channel, name, handover->error());
  return in_turn(channel, name, Turn::for_collective(), std::move(handover), std::move(body));
}

void run_and_join(Channel& channel, Name name, Handover& handover, Task task,
                  const std::optional<Peer>& peer) {
  try {
    channel.run(name.text, std::move(task), peer);
  } catch (...) {
    handover.join();
    throw;
  }
  handover.join();
}

StreamScope::StreamScope(Channel& channel, Name name, Handover& handover, Stream stream)
    : channel_(channel), name_(name), handover_(handover), stream_(stream) {
  handover.enter(stream);
}

StreamScope::~StreamScope() {
  std::shared_ptr<const gpu::Event> done;
  try {
    done = handover_.leave(stream_);
  } catch (const Error&) {
    gpu::report_failure(std::current_exception());
  }
  if (stream_ != lane().main()) return;
  lane().watch(name_.text, std::move(done), channel_.gpu_routes().status(), channel_.settings());
}

}  // namespace cohort::detail
