// The timelines of this process, from the start of a runtime until `MPI_Finalize`.

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/save_trace.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/os/environment.hpp"
#include "core/os/quiet_thread.hpp"
#include "core/trace/history.hpp"
#include "gpu/profiler.hpp"
#include "trace/file_name.hpp"
#include "trace/session.hpp"

namespace cohort::detail::trace {
namespace {

using namespace std::chrono_literals;

constexpr comm::Name start_name = "Runtime";
constexpr int default_capacity = 100'000;
constexpr int default_ranks_a_file = 256;

void sleep_or_yield(Clock::duration time) {
  time > Clock::duration::zero() ? std::this_thread::sleep_for(time) : std::this_thread::yield();
}

/// Has the sessions answer other ranks: in every wait and, if MPI allows it, on a thread that does
/// nothing else. That thread answers for a rank that is stuck in its own code.
class Sessions final : public Pollable {
 public:
  /// Runs `body(session)` for each. The caller holds `lock_mpi`.
  template <class Body>
  void for_each(Body body) noexcept {
    const std::lock_guard lock(mutex_);
    guarded([&] {
      for (const auto& session : list_) body(*session);
    });
  }

  template <class Body>
  auto locked(Body body) {
    const auto mpi_lock = comm::lock_mpi();
    const std::lock_guard lock(mutex_);
    return body(list_);
  }

  /// Between the polls of a session that waits, with the locks held.
  void pause() {
    if (serve()) return;
    sleep_or_yield(std::min<Clock::duration>(poll_interval_, 1ms));
  }

  bool poll(PollMode poll_mode) noexcept override {
    if (poll_mode == PollMode::quick && poll_interval_.load() > Clock::duration::zero())
      return false;
    if (!comm::may_call_mpi()) return false;
    std::unique_lock mpi_lock(comm::serial_mpi_mutex(), std::defer_lock);
    if (!comm::mpi_is_thread_safe() && !mpi_lock.try_lock()) return false;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    bool moved = false;
    if (lock) guarded([&] { moved = serve(); });
    return moved;
  }

  void start_thread() {
    const std::lock_guard lock(mutex_);
    if (thread_.joinable()) return;
    thread_ = start_quiet_thread([this] {
      while (!ending_) {
        poll(PollMode::thorough);
        sleep_or_yield(poll_interval_);
      }
    });
  }

  void stop_thread() noexcept {
    ending_ = true;
    if (thread_.joinable()) thread_.join();
  }

  void end() noexcept {
    stop_thread();
    const auto ended = locked([this](auto& list) {
      for (const auto& session : list) {
        failed_ = false;  // Its other ranks wait for this one, which must try.
        guarded([&] { session->end(); });
      }
      for (const auto& session : list) session->close();  // Each serves all while it ends.
      return std::exchange(list, {});
    });
  }

 private:
  bool serve() {
    bool moved = false;
    Clock::duration poll_interval = 20ms;
    for (const auto& session : list_) {
      moved |= session->serve();
      poll_interval = std::min(poll_interval, session->poll_interval());
    }
    poll_interval_ = poll_interval;
    return moved;
  }

  /// A trace is not worth ending the job for.
  template <class Body>
  void guarded(Body body) noexcept {
    try {
      if (!failed_) body();
    } catch (const std::exception& error) {
      failed_ = true;
      warn(fmt::format("COHORT_TRACE: this rank gives up its trace: {}", error.what()));
    }
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> list_;
  bool failed_ = false;
  std::atomic<Clock::duration> poll_interval_{};
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

std::atomic<bool> any_started = false;

Sessions& sessions() {
  static Sessions* const instance = [] {
    const auto made = std::make_shared<Sessions>();
    comm::keep_forever(made);  // MPI may end in `atexit`.
    register_pollable(made);
    // The thread must not be in MPI while `exit` takes that apart.
    std::atexit([] { sessions().stop_thread(); });
    any_started = true;
    return made.get();
  }();
  return *instance;
}

void end_sessions() {
  if (any_started) sessions().end();
}

/// The caller holds `lock_mpi`.
void save_sessions() noexcept {
  if (any_started && comm::may_call_mpi())
    sessions().for_each([](Session& session) { session.save(); });
}

/// A time namespace shifts the clock of some of a host's processes.
std::uint64_t clock_identity() {
  struct stat status {};
  const bool has_namespace = stat("/proc/self/ns/time", &status) == 0;
  return hash_of(comm::find_process_location().host, has_namespace ? status.st_ino : 0);
}

std::uint64_t identity_of(const std::vector<Member>& members) {
  std::uint64_t sum = 0;
  for (const Member& member : members) sum += hash_of(member.job_rank);
  return sum;
}

Task count_task(comm::Channel& channel, bool counts, std::uint64_t& total) {
  comm::CollectiveCheck check(channel, start_name, "COHORT_TRACE");
  check.record.rank_sum = counts ? 1 : 0;
  co_await check.compare([] { return std::string(); });
  total = check.record.rank_sum;
}

std::uint64_t count_ranks(comm::Channel& channel, bool counts) {
  std::uint64_t total = 0;
  channel.run(start_name.text, count_task(channel, counts, total));
  return total;
}

/// For a string, or a vector of plain bytes.
template <class Values>
Values broadcast_values(const Group& world, Values values, int root) {
  std::uint64_t count = values.size();
  broadcast(world, count, root);
  values.resize(count);
  const std::size_t bytes = count * sizeof(typename Values::value_type);
  broadcast(world, View(values.data(), Layout(DType::uint8, {bytes})), root);
  return values;
}

struct RankOptions {
  Member member;
  std::uint64_t largest_session;  ///< Of those that the rank is in, or 0.
  std::int64_t capacity;          ///< Or `no_trace`.
  std::int64_t ranks_a_file;
};

constexpr int no_trace = -1;

std::uint64_t largest_session() {
  return sessions().locked([](const auto& list) {
    const auto largest = std::ranges::max_element(
        list, {}, [](const auto& session) { return session->members().size(); });
    return largest == list.end() ? 0 : identity_of((*largest)->members());
  });
}

/// Ranks may differ in their answers while other threads start runtimes.
bool have_a_session(const std::vector<RankOptions>& ranks, const std::vector<Member>& members) {
  const std::uint64_t common = ranks.front().largest_session;
  if (common != 0 &&
      std::ranges::count(ranks, common, &RankOptions::largest_session) == std::ssize(ranks)) {
    return true;
  }
  return sessions().locked([&](const auto& list) {
    return std::ranges::any_of(list, [&](const auto& session) {
      return identity_of(session->members()) == identity_of(members);
    });
  });
}

/// Runtimes that know nothing of each other must not take the same name.
std::string create_file(const std::string& pattern, std::int64_t leader) {
  static std::mutex mutex;
  static int earlier = 0;
  const std::lock_guard lock(mutex);
  const std::string infix = earlier > 0  ? fmt::format(".{}-{}", leader, earlier + 1)
                            : leader > 0 ? fmt::format(".{}", leader)
                                         : "";
  std::string path = file_name(pattern, infix);
  Timeline(path).commit();
  ++earlier;
  return path;
}

void open_session(const Group& world, const std::string& pattern, std::vector<Member> members,
                  int ranks_a_file) {
  comm::Channel& channel = channel_of(world);
  const comm::Settings& settings = *channel.settings();
  std::string path;
  comm::check_together(channel, start_name, "", [&] {
    if (world.rank() == 0) path = create_file(pattern, members.front().job_rank);
  });

  comm::Communicator comm = channel.duplicate_comm(start_name.text);
  const comm::Link link{comm.get(), world.rank(), world.size(), settings.options.max_message_bytes};
  auto made = std::make_unique<Session>(
      std::move(comm), link, hash_of(channel.topology().group_id, channel.collectives_issued()),
      std::move(members), ranks_a_file, settings.timeout(), [] { sessions().pause(); });
  Session& session = *made;
  // All ranks must end their sessions in one order, whichever of their threads came first.
  sessions().locked([&](auto& list) {
    const auto place = std::ranges::upper_bound(list, session.id(), {}, &Session::id);
    list.insert(place, std::move(made));
  });
  path = broadcast_values(world, path, 0);  // After this, every rank can answer for the session.
  std::vector<ClockSample> samples;
  if (world.rank() == 0)
    samples = sessions().locked([&](auto&) { return session.measure_clocks(); });
  samples = broadcast_values(world, std::move(samples), 0);
  sessions().locked([&](auto&) { session.begin(path, std::move(samples)); });
  if (comm::mpi_is_thread_safe() && settings.options.progress_thread) sessions().start_thread();
}

}  // namespace

void prepare() {
  comm::at_mpi_finalize(end_sessions);
  comm::set_failure_callback(save_sessions);
  set_job_rank(comm::rank_in(MPI_COMM_WORLD));
  gpu::look_for_profiler();
}

void start(const Group& world) {
  comm::Channel& channel = channel_of(world);
  const Environment environment = read_environment();
  if (count_ranks(channel, environment.trace.has_value()) == 0) return;

  const std::vector<RankOptions> ranks = comm::exchange_values(
      channel, start_name,
      RankOptions{
          {clock_identity(), comm::rank_in(MPI_COMM_WORLD)},
          largest_session(),
          environment.trace ? environment.trace_events.value_or(default_capacity) : no_trace,
          environment.trace_ranks.value_or(default_ranks_a_file)});
  std::vector<Member> members(ranks.size());
  std::ranges::transform(ranks, members.begin(), &RankOptions::member);
  if (count_ranks(channel, have_a_session(ranks, members)) == members.size()) return;

  const auto first = std::ranges::find_if(
      ranks, [](const RankOptions& options) { return options.capacity != no_trace; });
  const auto root = static_cast<int>(first - ranks.begin());
  open_session(world, broadcast_values(world, environment.trace.value_or(""), root),
               std::move(members), static_cast<int>(first->ranks_a_file));
  start_recording(environment.trace_events.value_or(first->capacity));
}

}  // namespace cohort::detail::trace

void cohort::save_trace() noexcept {
  if (!detail::trace::any_started) return;
  if (!detail::comm::may_call_mpi()) {
    return detail::warn("save_trace: MPI has been finalised, or this thread may not call it");
  }
  const auto lock = detail::comm::lock_mpi();
  detail::trace::save_sessions();
}
