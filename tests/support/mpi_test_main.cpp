#include <cstdio>
#include <optional>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

std::optional<Group> the_world;

/// Prints failures with their rank, and keeps the ranks in step between tests.
class RankListener : public testing::EmptyTestEventListener {
 public:
  explicit RankListener(const Group& group) : group_(group) {}

  void OnTestStart(const testing::TestInfo& test) override {
    name_ = std::string(test.test_suite_name()) + "." + test.name();
  }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::printf("[ rank %d ] %s failed at %s:%d\n%s\n", group_.rank(), name_.c_str(),
                result.file_name() != nullptr ? result.file_name() : "?", result.line_number(),
                result.message());
    std::fflush(stdout);
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    bool failed = test.result()->Failed();
    all_reduce(group_, failed, ReduceOp::logical_or);
    any_failed = any_failed || failed;
  }

  bool any_failed = false;

 private:
  Group group_;
  std::string name_;
};

}  // namespace

const Group& world() { return the_world.value(); }

}  // namespace cohort::test

int main(int argc, char** argv) {
  using namespace cohort;
  testing::InitGoogleTest(&argc, argv);
  const auto body = [&](const Group& world) {
    // Under another MPI's launcher, each process would pass every test as a job of one rank.
    if (argc > 1 && std::to_string(world.size()) != argv[1]) {
      throw ArgumentError("expected " + std::string(argv[1]) + " ranks, not " +
                          std::to_string(world.size()));
    }
    test::the_world = world;
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    if (world.rank() != 0) delete listeners.Release(listeners.default_result_printer());
    test::RankListener listener(world.duplicate());
    listeners.Append(&listener);
    const bool failed = RUN_ALL_TESTS() != 0 || listener.any_failed;
    listeners.Release(&listener);
    test::the_world.reset();
    return failed ? 1 : 0;
  };
  return run(argc, argv, body, {.runtime = {.timeout = std::chrono::seconds(60)}});
}
