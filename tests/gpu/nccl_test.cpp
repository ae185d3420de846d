// What Cohort asks of the simulated NCCL, and what it does when that fails.

#include "simulator/nccl.hpp"

#include <cstdlib>
#include <optional>
#include <thread>

#include "comm/engine/channel.hpp"
#include "comm/transport/nccl/communicator.hpp"
#include "core/async/progress.hpp"
#include "gpu/gpu.hpp"
#include "gpu/nccl_checks.hpp"
#include "simulator/simulator.hpp"
#include "support/gpu_test.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

namespace nccl = simulator::nccl;
using namespace std::chrono_literals;
using detail::comm::NcclCall;
using detail::comm::NcclCommunicator;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

int ranks() { return world().size(); }

/// A communicator without Cohort's checks.
struct Raw {
  static detail::comm::NcclId shared_id() {
    detail::comm::NcclId id = me() == 0 ? detail::comm::make_nccl_id() : detail::comm::NcclId();
    broadcast(world(), id, 0);
    return id;
  }

  void settle() {
    detail::wait_until([this] { return communicator.is_settled(); });
  }

  /// The error that launching `call` on `data` ends in.
  std::string outcome_of(NcclCall call) {
    call.from = call.to = static_cast<std::byte*>(data.mutable_view().data());
    settle();
    communicator.launch({&call, 1}, {});
    std::string message = thrown_by<DeviceError>([this] {
      detail::wait_until([this] { return simulator::advance(), communicator.is_settled(), false; });
    });
    barrier(world());
    return message;
  }

  Tensor data = filled(8, 1);
  NcclCommunicator communicator{shared_id(), ranks(), me()};
};

TEST(SimulatedNccl, CatchesCallsThatDoNotMatch) {
  using enum NcclCall::Kind;
  const bool odd = me() == 1;
  for (const NcclCall& call : {
           NcclCall{all_reduce, {}, {}, odd ? 3U : 4U},
           NcclCall{all_reduce, {}, {}, 4, 0, odd ? DType::int32 : DType::float32},
           NcclCall{all_reduce, {}, {}, 4, 0, DType::int32, odd ? ReduceOp::max : ReduceOp::sum},
           NcclCall{odd ? broadcast : all_reduce, {}, {}, 4},
           NcclCall{broadcast, {}, {}, 4, odd ? 1 : 0},
       }) {
    EXPECT_THAT(Raw().outcome_of(call), HasSubstr("mismatched calls"));
  }
  if (ranks() == 2)
    EXPECT_THAT(Raw().outcome_of({send, {}, {}, 4, 1 - me()}), HasSubstr("ncclSend"));
}

TEST(SimulatedNccl, RefusesACallWhileTheLastIsInProgress) {
  Raw raw;
  const NcclCall call{NcclCall::Kind::all_reduce, {}, {}, 0};
  EXPECT_THAT(thrown_by<DeviceError>([&] {
                raw.communicator.launch({&call, 1}, {});
              }),
              HasSubstr("in progress"));
  barrier(world());
}

TEST(SimulatedNccl, RefusesRanksOnOneGpu) {
  setenv("SIMULATED_FIRST_GPU", std::to_string(-cuda::device()).c_str(), 1);
  Raw raw;
  unsetenv("SIMULATED_FIRST_GPU");
  EXPECT_THAT(thrown_by<DeviceError>([&] { raw.settle(); }), HasSubstr("Duplicate GPU"));
  barrier(world());
}

TEST(Nccl, ABroadcastTakesOneCallABucketAndOneForEachLargeArray) {
  std::vector<Tensor> tensors{filled(5000, me())};
  for (int i = 0; i < 100; ++i) tensors.push_back(filled(25, me()));
  const auto calls = nccl::calls_of("ncclBroadcast");
  const auto kernels = kernel_launches();
  broadcast_coalesced(world(), tensors, 1, {.bucket_bytes = 2000});
  EXPECT_EQ(nccl::calls_of("ncclBroadcast") - calls, 6);
  EXPECT_EQ(kernel_launches() - kernels, 5);
  for (const Tensor& tensor : tensors) EXPECT_THAT(tensor.to_vector<int>(), Each(1));
}

TEST(NcclFailures, ARootWithoutAnIdStrandsNobody) {
  const Group group = reversed_world();
  if (group.rank() == 0) nccl::fail_next("ncclGetUniqueId");
  const Tensor data = filled(2, 1);
  EXPECT_THAT(thrown_by<Error>([&] { all_reduce(group, data); }), HasSubstr("ncclGetUniqueId"));
  all_reduce(group, data);
  EXPECT_THAT(data.to_vector<int>(), Each(ranks()));
}

TEST(NcclFailures, AFailedCallOnOneRankReachesAll) {
  for (const char* function : {"ncclCommInitRankConfig", "ncclAllReduce", "ncclGroupEnd"}) {
    SCOPED_TRACE(function);
    const Group group = reversed_world();
    if (me() == 1) nccl::fail_next(function);
    const auto use = [&] {
      const Tensor data = filled(2, 1);
      all_reduce(group, data);
      data.to_vector<float>();
    };
    const std::string message =
        me() == 1 ? thrown_by<DeviceError>(use) : thrown_by<TimeoutError>(use);
    EXPECT_THAT(message, HasSubstr("injected failure"));
    EXPECT_TRUE(group.is_broken());
    clear_aftermath("injected failure");
    expect_world_works();
  }
}

TEST(NcclFailures, AnAsynchronousErrorEndsTheWaitOfEveryRank) {
  const Group group = connected_group();
  const Tensor data = filled(2, 1);
  nccl::set_stalled(true);
  if (me() == 1) nccl::break_next_kernel();
  const auto aborts = nccl::calls_of("ncclCommAbort");
  const auto use = [&] {
    all_reduce(group, data);
    data.to_vector<float>();
  };
  EXPECT_THAT(me() == 1 ? thrown_by<DeviceError>(use) : thrown_by<TimeoutError>(use),
              AllOf(HasSubstr("all_reduce"), HasSubstr("injected network failure")));
  EXPECT_TRUE(group.is_broken());
  EXPECT_GT(nccl::calls_of("ncclCommAbort"), aborts);
  nccl::set_stalled(false);
  thrown_by<TimeoutError>([&] { all_reduce(group, data); });
  barrier(world());
  expect_world_works();
}

TEST(NcclFailures, TheResultOfAKernelThatEndsInAnErrorIsNeverRead) {
  const Group group = connected_group();
  const Tensor data = filled(2, 1);
  nccl::set_stalled(true);
  nccl::spoil_next_kernel();
  all_reduce(group, data);
  barrier(world());
  nccl::set_stalled(false);
  EXPECT_THAT(thrown_by<Error>([&] { data.to_vector<float>(); }),
              HasSubstr("injected network failure"));
  clear_aftermath("injected network failure");
  expect_world_works();
}

TEST(NcclFailures, ALongWaitForAStreamWarnsAndGoesOn) {
  /// Ends the stall well into the wait, however slowly this thread runs.
  struct Release : detail::Pollable {
    bool poll(detail::PollMode /*poll_mode*/) noexcept override {
      if (std::this_thread::get_id() != waiter) return false;
      if (!since) since = detail::Clock::now();
      if (detail::Clock::now() - *since > 200ms && ++late_polls == 20) nccl::set_stalled(false);
      return false;
    }
    std::thread::id waiter = std::this_thread::get_id();
    std::optional<detail::Clock::time_point> since;
    int late_polls = 0;
  };
  const Group group = connected_group();
  const Tensor data = filled(2, 1);
  nccl::set_stalled(true);
  all_reduce(group, data);
  const auto release = std::make_shared<Release>();
  detail::register_pollable(release);
  setenv("COHORT_WARN_AFTER", "0.2", 1);
  testing::internal::CaptureStderr();
  cuda::synchronize();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("s for a stream of the GPU"));
  unsetenv("COHORT_WARN_AFTER");
  EXPECT_THAT(data.to_vector<float>(), Each(ranks()));
}

/// Freeing or aborting any communicator waits for the kernels of all the others.
TEST(NcclFailures, AnOperationThatIsMidwayDelaysFreeingAndSharesInAnAbort) {
  detail::comm::drain_comm_streams();
  detail::comm::CommStreams& comm_streams = detail::comm::comm_streams();
  const auto& settings = channel_of(world()).settings();
  const auto connect = [&] {
    auto made = comm_streams.connect(Raw::shared_id(), ranks(), me(), settings);
    detail::wait_until([&] { return made->is_settled(); });
    return made;
  };
  auto dropped = connect();
  const auto failing = connect();
  const auto midway = connect();
  barrier(world());
  const NcclCall call{NcclCall::Kind::all_reduce, {}, {}, 0};
  comm_streams.launch(midway, {&call, 1});

  const int live = nccl::live_communicators();
  const std::weak_ptr<NcclCommunicator> watched = std::exchange(dropped, nullptr);
  const auto destroyed = nccl::calls_of("ncclCommDestroy");
  for (int i = 0; i < 20; ++i) {
    cohort::poll();
    barrier(world());
  }
  EXPECT_EQ(watched.use_count(), 1);
  EXPECT_EQ(nccl::calls_of("ncclCommDestroy"), destroyed);

  comm_streams.abandon({}, failing.get(),
                       std::make_exception_ptr(DeviceError("its group is broken")));
  EXPECT_TRUE(midway->failure());
  comm_streams.watch("all_reduce", nullptr, nullptr, settings);
  detail::comm::drain_comm_streams();
  EXPECT_EQ(nccl::live_communicators(), live - 3);
  expect_world_works();
}

/// The simulator ends the process if the abort would wait for ever.
TEST(NcclFailures, ACallInProgressIsAbortedAfterTheKernelsThatItMayWaitFor) {
  std::array<Raw, 2> raw;
  auto& [hung, calling] = raw;
  for (Raw& one : raw) one.settle();
  barrier(world());
  nccl::set_stalled(true);
  for (Raw& one : raw) {
    auto* const data = static_cast<std::byte*>(one.data.mutable_view().data());
    const NcclCall call{NcclCall::Kind::all_reduce, data, data, 4};
    one.communicator.launch({&call, 1}, {});
    if (&one == &hung) one.settle();
  }
  const int live = nccl::live_communicators();
  NcclCommunicator::abort({&calling.communicator, &hung.communicator}, nullptr);
  nccl::set_stalled(false);
  EXPECT_EQ(nccl::live_communicators(), live - 2);
}

TEST(NcclFailures, GroupsUsedInDifferentOrdersTimeOut) {
  const std::array groups{connected_group(1s), connected_group(1s)};
  const std::array data{filled(2, 1), filled(2, 1)};
  const int first = me() % 2;
  const std::array futures{all_reduce_async(groups[first], data[first]),
                           all_reduce_async(groups[1 - first], data[1 - first])};
  EXPECT_THAT(thrown_by<TimeoutError>([&] { wait_all(futures); }), HasSubstr("timed out"));
  clear_aftermath("timed out");
  expect_world_works();
}

TEST(NcclFailures, AWaitForTheGpuKeepsMpiMoving) {
  const Group group = connected_group();
  MPI_Comm comm = group.mpi_comm();
  MPI_Request request = MPI_REQUEST_NULL;
  const Tensor data = filled(2, 1);
  nccl::set_stalled(me() == 1);
  all_reduce(group, data);
  // Rank 1's GPU goes on only once rank 0's MPI has acknowledged a synchronous send.
  if (me() == 0) {
    MPI_Irecv(nullptr, 0, MPI_CHAR, 1, 0, comm, &request);
    MPI_Send(nullptr, 0, MPI_CHAR, 1, 0, comm);
  } else if (me() == 1) {
    MPI_Recv(nullptr, 0, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
    MPI_Ssend(nullptr, 0, MPI_CHAR, 0, 0, comm);
  }
  nccl::set_stalled(false);
  EXPECT_THAT(data.to_vector<int>(), Each(ranks()));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

}  // namespace
}  // namespace cohort::test
