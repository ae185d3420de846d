#include "comm/engine/gpu/stream_sync.hpp"

#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "core/error/report.hpp"
#include "gpu/fault.hpp"

namespace cohort::detail::comm {
namespace {

/// The check waits for the launch ticket too. Ranks that issue collectives in different orders then
/// time out on the host, where they can be named, and not in NCCL.
Task with_ticket(Channel& channel, Name name, LaunchTicket ticket,
                 std::shared_ptr<StreamSync> stream_sync, Task body) {
  co_await until([&ticket] { return ticket.is_first(); });
  GpuRoutes& routes = channel.gpu_routes();
  if (const auto failure = routes.status()->failure()) std::rethrow_exception(failure);
  const StreamScope scope(channel, name, *stream_sync, comm_streams().main());
  Task launches = routes.launching(channel, routes.communicator(), std::move(body));
  co_await launches;
}

Task fail_collective(Channel& channel, Name name, std::exception_ptr error) {
  CollectiveCheck check(channel, name);
  check.prepare([&] { std::rethrow_exception(error); });
  co_await check.compare([] { return std::string("with no usable GPU"); });
}

}  // namespace

void StreamSync::add(Stream stream) noexcept try {
  if (error_ || std::ranges::count(sources_, stream, &Source::stream) > 0) return;
  comm_streams();
  gpu::Event ready;
  ready.record(stream);
  sources_.push_back({stream, std::move(ready)});
} catch (...) {
  error_ = std::current_exception();
}

void StreamSync::enter(Stream comm_stream) const {
  for (const Source& source : sources_) source.ready.make_stream_wait(comm_stream);
}

std::shared_ptr<const gpu::Event> StreamSync::leave(Stream comm_stream) {
  const auto done = std::make_shared<gpu::Event>();
  done->record(comm_stream);
  const std::lock_guard lock(mutex_);
  return done_ = done;
}

void StreamSync::join() noexcept try {
  const std::lock_guard lock(mutex_);
  if (const auto done = std::exchange(done_, nullptr)) {
    for (const Source& source : sources_) done->make_stream_wait(source.stream);
  }
  arrays_.clear();
} catch (const Error&) {
  gpu::report_failure(std::current_exception());
}

Task on_comm_stream(Channel& channel, Name name, std::shared_ptr<StreamSync> stream_sync,
                    Task body) {
  if (stream_sync->error()) return fail_collective(channel, name, stream_sync->error());
  return with_ticket(channel, name, LaunchTicket::for_collective(), std::move(stream_sync),
                     std::move(body));
}

void run_and_join(Channel& channel, Name name, StreamSync& stream_sync, Task task,
                  const std::optional<Peer>& peer) {
  try {
    channel.run(name.text, std::move(task), peer);
  } catch (...) {
    stream_sync.join();
    throw;
  }
  stream_sync.join();
}

StreamScope::StreamScope(Channel& channel, Name name, StreamSync& stream_sync, Stream stream)
    : channel_(channel), name_(name), stream_sync_(stream_sync), stream_(stream) {
  stream_sync.enter(stream);
}

StreamScope::~StreamScope() {
  std::shared_ptr<const gpu::Event> done;
  try {
    done = stream_sync_.leave(stream_);
  } catch (const Error&) {
    gpu::report_failure(std::current_exception());
  }
  if (stream_ != comm_streams().main()) return;
  comm_streams().watch(name_.text, std::move(done), channel_.gpu_routes().status(),
                       channel_.settings());
}

}  // namespace cohort::detail::comm
