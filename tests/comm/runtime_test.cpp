#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "comm/engine/channel.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::HasSubstr;

int sum_over(const Group& group, int value) {
  std::vector<int> values(50000, value);
  all_reduce(group, values);
  return values.back();
}

/// Sets an environment variable on the ranks that pass a value, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    if (value != nullptr) setenv(name, value, 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

TEST(Group, SplitOrdersByKey) {
  const int me = world().rank();
  const Group part = world().split(me % 2, -me);
  EXPECT_EQ(part.size(), (world().size() + 1 - me % 2) / 2);
  EXPECT_EQ(part.rank(), part.size() - 1 - me / 2);
  EXPECT_EQ(part.translate(part.rank(), world()), me);
  EXPECT_EQ(sum_over(part, 1), part.size());
  if (world().size() > 1) EXPECT_EQ(world().translate(1 - me % 2, part), std::nullopt);
  EXPECT_THAT(thrown_by<ArgumentError>([] { world().split(-1); }), HasSubstr("negative"));
}

TEST(Group, SubgroupFollowsItsList) {
  REQUIRE_RANKS(2);
  const int last = world().size() - 1;
  const std::optional<Group> pair = world().subgroup({last, 0});
  EXPECT_EQ(pair.has_value(), world().rank() == 0 || world().rank() == last);
  if (pair) {
    int root = world().rank();
    broadcast(*pair, root, 0);
    EXPECT_EQ(root, last);
  }
  EXPECT_FALSE(world().subgroup({}));
  EXPECT_THAT(thrown_by<ArgumentError>([] { world().subgroup({0, 0}); }), HasSubstr("twice"));
  EXPECT_THAT(thrown_by<ArgumentError>([&] { world().subgroup({last + 1}); }),
              HasSubstr("out of range"));
  EXPECT_THAT(thrown_by<MismatchError>([] { world().subgroup({world().rank()}); }),
              HasSubstr("entry 0: 1"));
}

TEST(Group, KnowsItsPlaceOnTheHost) {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(world().mpi_comm(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  const Group local = Runtime(host).world();
  MPI_Comm_free(&host);
  EXPECT_EQ(world().local_rank(), local.rank());
  EXPECT_EQ(world().local_size(), local.size());
  EXPECT_EQ(sum_over(local, 1), local.size());
}

TEST(Group, GivesBackItsResources) {
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  barrier(world().duplicate());
  const auto files = open_files();
  const std::size_t bytes = memory_statistics().bytes_in_use;
  for (int i = 0; i < 10; ++i) barrier(world().duplicate());
  EXPECT_EQ(memory_statistics().bytes_in_use, bytes);
  EXPECT_LT(open_files(), files + 10);
}

TEST(Runtime, SeveralLiveSideBySideOnAnyCommunicator) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(world().mpi_comm(), world().rank() % 2, 0, &half);
  const Runtime first(half);
  const Runtime second(MPI_COMM_SELF);
  EXPECT_EQ(sum_over(first.world(), 1), first.world().size());
  EXPECT_EQ(sum_over(second.world(), 1), 1);
  EXPECT_EQ(sum_over(second.group(world().mpi_comm()), 1), world().size());
  MPI_Comm_free(&half);
}

TEST(Runtime, LeavesTheHostsTrafficAndErrorHandlerAlone) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(world().mpi_comm(), &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
  const Runtime runtime(comm);
  int mine = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&mine, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, runtime.world().mpi_comm(), &request);
  EXPECT_EQ(sum_over(runtime.world(), 1), world().size());
  const int message = 42;
  MPI_Send(&message, 1, MPI_INT, world().rank(), 1, runtime.world().mpi_comm());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(mine, 42);

  for (MPI_Comm checked : {comm, MPI_COMM_WORLD}) {
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_get_errhandler(checked, &handler);
    EXPECT_EQ(handler, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
  }
  MPI_Comm_free(&comm);
}

TEST(Runtime, RefusesNullAndInterCommunicators) {
  EXPECT_THAT(thrown_by<ArgumentError>([] { const Runtime runtime(MPI_COMM_NULL); }),
              HasSubstr("MPI_COMM_NULL"));
  REQUIRE_RANKS(2);
  const Group half = world().split(world().rank() % 2);
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Intercomm_create(half.mpi_comm(), 0, world().mpi_comm(), 1 - world().rank() % 2, 0, &inter);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { const Runtime runtime(inter); }),
              HasSubstr("intercommunicator"));
  MPI_Comm_free(&inter);
}

TEST(Settings, ABadValueOnOneRankReachesAll) {
  const ScopedVariable timeout("COHORT_TIMEOUT", world().rank() == 0 ? "soon" : nullptr);
  EXPECT_THAT(thrown_by<Error>([] { const Runtime runtime(world().mpi_comm()); }),
              HasSubstr("COHORT_TIMEOUT='soon'"));
}

TEST(Settings, MustBeValidAndAlike) {
  EXPECT_THAT(thrown_by<ArgumentError>(
                  [] { const Runtime runtime(world().mpi_comm(), {.timeout = Duration(0)}); }),
              HasSubstr("must be positive"));
  REQUIRE_RANKS(2);
  const ScopedVariable size("COHORT_MAX_MESSAGE_BYTES", world().rank() == 0 ? "1KiB" : "2KiB");
  EXPECT_THAT(thrown_by<MismatchError>([] { const Runtime runtime(world().mpi_comm()); }),
              HasSubstr("max_message_bytes 1024"));
}

TEST(SharedMemory, IsUsedAndLeavesNoFile) {
  const ScopedVariable on("COHORT_SHARED_MEMORY", "on");
  const ScopedVariable unlimited("COHORT_SHARED_MEMORY_RANKS", "");
  auto id = getpid();
  broadcast(world(), id, 0);
  const std::filesystem::path directory = "/dev/shm/cohort-test-" + std::to_string(id);
  std::filesystem::create_directories(directory);
  const Group group = Runtime(world().mpi_comm(), {.shared_memory_directory = directory}).world();
  EXPECT_EQ(std::ssize(channel_of(group).topology().sharing), group.local_size());
  EXPECT_EQ(is_shared(allocate_shared(group, {10})), group.local_size() > 1);
  barrier(world());
  EXPECT_TRUE(std::filesystem::is_empty(directory));
  barrier(world());
  std::error_code already_removed;
  std::filesystem::remove(directory, already_removed);
}

TEST(SharedMemory, FallsBackToMpiWhereItFails) {
  const ScopedVariable on("COHORT_SHARED_MEMORY", "on");
  const Group group =
      Runtime(world().mpi_comm(), {.shared_memory_directory = "/nonexistent"}).world();
  EXPECT_EQ(channel_of(group).topology().sharing.size(), 1U);
  EXPECT_EQ(sum_over(group, 1), world().size());
  const Tensor tensor = allocate_shared(group, {10});
  EXPECT_FALSE(is_shared(tensor));
  EXPECT_THAT(tensor.to_vector<float>(), testing::Each(0));
}

TEST(SharedMemory, MayBeOffOnSomeRanks) {
  const ScopedVariable setting("COHORT_SHARED_MEMORY", world().rank() == 1 ? "off" : "on");
  EXPECT_EQ(sum_over(Runtime(world().mpi_comm()).world(), 1), world().size());
}

}  // namespace
}  // namespace cohort::test
