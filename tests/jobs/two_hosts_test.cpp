// Checks that what scripts/two-hosts makes really is two hosts, to the kernel, to MPI and to
// Cohort. EXPECTED_HOSTS has a letter for each rank's host, as in "AAB".

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "comm/engine/channel.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

class TwoHosts : public testing::Test {
 protected:
  void SetUp() override {
    const char* const variable = std::getenv("EXPECTED_HOSTS");
    ASSERT_NE(variable, nullptr) << "the environment did not reach this rank";
    hosts = variable;
    ASSERT_EQ(std::ssize(hosts), world().size());
    here = hosts[world().rank()];
    for (int rank = 0; rank < world().size(); ++rank) {
      if (hosts[rank] == here) neighbours.push_back(rank);
    }
  }

  std::string hosts;
  char here = '?';
  std::vector<int> neighbours;
};

std::int64_t bytes_received_on_the_wire() {
  std::ifstream table("/proc/self/net/dev");
  std::int64_t bytes = -1;
  for (std::string word; table >> word;) {
    if (word == "eth0:") table >> bytes;
  }
  return bytes;
}

TEST_F(TwoHosts, HaveTheirOwnNames) {
  std::array<char, 64> name{};
  ASSERT_EQ(gethostname(name.data(), name.size() - 1), 0);
  EXPECT_EQ(name.data(), std::string("node") + here);
}

TEST_F(TwoHosts, AreTwoToMpi) {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  int size = 0;
  MPI_Comm_size(host, &size);
  MPI_Comm_free(&host);
  EXPECT_EQ(size, std::ssize(neighbours));
}

TEST_F(TwoHosts, AreTwoToCohort) {
  EXPECT_EQ(world().local_size(), std::ssize(neighbours));
  EXPECT_EQ(neighbours.at(world().local_rank()), world().rank());
  EXPECT_EQ(channel_of(world()).topology().sharing, neighbours);
}

TEST_F(TwoHosts, DoNotShareMemory) {
  const std::filesystem::path marker = "/dev/shm/made-on-node-a";
  if (world().rank() == 0) std::ofstream(marker) << '\n';
  barrier(world());
  EXPECT_EQ(std::filesystem::exists(marker), here == 'A');
  barrier(world());
  if (world().rank() == 0) std::filesystem::remove(marker);
}

TEST_F(TwoHosts, ABroadcastCrossesTheWireOnce) {
  std::vector<std::uint8_t> data(4 << 20, world().rank() == 0 ? 7 : 0);
  const std::int64_t before = bytes_received_on_the_wire();
  broadcast(world(), data, 0);
  const std::int64_t received = bytes_received_on_the_wire() - before;
  EXPECT_EQ(std::ranges::count(data, 7), std::ssize(data));
  if (here == 'B') {
    EXPECT_GE(received, std::ssize(data));
    EXPECT_LT(received, std::ssize(data) * 3 / 2);
  }
}

}  // namespace
}  // namespace cohort::test
