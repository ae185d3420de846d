// Errors after which no buffer has changed and the group goes on.

#include <functional>
#include <map>

#include <cohort/core/cuda.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

bool is_odd_one() { return world().rank() == world().size() - 1; }
std::string odd_rank() { return "rank " + std::to_string(world().size() - 1); }

/// One rank's arguments for any collective.
struct Arguments {
  std::int64_t count = 6;
  DType dtype = DType::float32;
  int root = 0;
  ReduceOp op = ReduceOp::sum;
  bool undefined = false;
};

using Collective = std::function<void(const Tensor& one, const Tensor& all, const Arguments&)>;

#define COLLECTIVE(name, ...)                                                         \
  {                                                                                   \
#name, []([[maybe_unused]] const Tensor& one, [[maybe_unused]] const Tensor& all, \
              [[maybe_unused]] const Arguments& a) { name(world(), __VA_ARGS__); }    \
  }

const std::map<std::string, Collective>& collectives() {
  static const std::map<std::string, Collective> table{
      COLLECTIVE(all_reduce, one, a.op),     COLLECTIVE(all_reduce_coalesced, {one, all}, a.op),
      COLLECTIVE(reduce, one, a.root, a.op), COLLECTIVE(reduce_scatter, all, one, a.op),
      COLLECTIVE(broadcast, one, a.root),    COLLECTIVE(broadcast_coalesced, {one, all}, a.root),
      COLLECTIVE(all_gather, one, all),      COLLECTIVE(gather, one, all, a.root),
      COLLECTIVE(scatter, all, one, a.root), COLLECTIVE(all_to_all, all, all),
  };
  return table;
}

const std::vector<std::string> rooted{"reduce", "broadcast", "broadcast_coalesced", "gather",
                                      "scatter"};
const std::vector<std::string> reducing{"all_reduce", "all_reduce_coalesced", "reduce",
                                        "reduce_scatter"};

void expect_usable() {
  int count = 1;
  all_reduce(world(), count);
  EXPECT_EQ(count, world().size());
}

/// Makes the call, which must throw `E` and leave all as it was, and returns the message.
template <class E>
std::string provoke(const std::string& name, const Arguments& arguments) {
  SCOPED_TRACE(name);
  const Tensor one = Tensor::full({arguments.count}, world().rank() + 1, arguments.dtype);
  const Tensor all =
      Tensor::full({arguments.count * world().size()}, -1 - world().rank(), arguments.dtype);
  std::string message = thrown_by<E>([&] {
    collectives().at(name)(arguments.undefined ? Tensor() : one,
                           arguments.undefined ? Tensor() : all, arguments);
  });
  EXPECT_EQ(std::ranges::count(one.to_vector<int>(), world().rank() + 1), one.numel());
  EXPECT_EQ(std::ranges::count(all.to_vector<int>(), -1 - world().rank()), all.numel());
  EXPECT_THAT(message, testing::StartsWith(name + ":"));
  expect_usable();
  return message;
}

template <class E = MismatchError>
std::string provoke_odd(const std::string& name, const Arguments& odd, const Arguments& rest = {}) {
  return provoke<E>(name, is_odd_one() ? odd : rest);
}

TEST(Mismatch, Sizes) {
  REQUIRE_RANKS(2);
  EXPECT_THAT(provoke_odd("all_reduce", {409598}, {409600}),
              AllOf(HasSubstr(odd_rank() + ": all_reduce(float32[409598], sum)"),
                    HasSubstr("float32[409600]")));
  for (const auto& [name, call] : collectives()) {
    EXPECT_THAT(provoke_odd(name, {.count = 7}), HasSubstr(odd_rank()));
    provoke_odd(name, {.count = 0});
    provoke_odd(name, {.count = 20000});
  }
}

TEST(Mismatch, Dtypes) {
  REQUIRE_RANKS(2);
  for (const auto& [name, call] : collectives()) {
    EXPECT_THAT(provoke_odd(name, {.dtype = DType::int32}),
                AllOf(HasSubstr("int32"), HasSubstr("float32")));
  }
}

TEST(Mismatch, RootsAndReductions) {
  REQUIRE_RANKS(2);
  for (const std::string& name : rooted) {
    EXPECT_THAT(provoke_odd(name, {.root = 1}), AllOf(HasSubstr("root 0"), HasSubstr("root 1")));
    EXPECT_THAT(provoke_odd(name, {.root = 99}), HasSubstr("root 99 is out of range"));
  }
  for (const std::string& name : reducing) {
    EXPECT_THAT(provoke_odd(name, {.op = ReduceOp::max}),
                AllOf(HasSubstr("max"), HasSubstr("sum")));
  }
}

TEST(Mismatch, Operations) {
  REQUIRE_RANKS(2);
  for (const auto& [name, call] : collectives()) {
    const std::string message = is_odd_one() ? thrown_by<MismatchError>([] { barrier(world()); })
                                             : provoke<MismatchError>(name, {});
    if (is_odd_one()) expect_usable();
    EXPECT_THAT(message, AllOf(HasSubstr(odd_rank() + ": barrier()"), HasSubstr(name + "(")));
  }
}

TEST(Mismatch, AnArgumentThatOneRankCannotEvenView) {
  REQUIRE_RANKS(2);
  for (const auto& [name, call] : collectives()) {
    EXPECT_THAT(provoke_odd(name, {.undefined = true}),
                HasSubstr(odd_rank() + " failed: the tensor is undefined"));
  }
}

TEST(Mismatch, ListsNameTheirFirstDifference) {
  REQUIRE_RANKS(2);
  std::vector<std::vector<float>> arrays(100, std::vector<float>(4));
  if (is_odd_one()) arrays[57].push_back(0);
  EXPECT_THAT(thrown_by<MismatchError>([&] { broadcast_coalesced(world(), arrays, 0); }),
              AllOf(HasSubstr("array 57: float32[4]"), HasSubstr("array 57: float32[5]")));
}

TEST(Mismatch, UnevenCounts) {
  REQUIRE_RANKS(2);
  const std::vector<int> twos(world().size(), 2);
  std::vector<float> all(2 * twos.size(), 1);
  std::vector<float> mine(is_odd_one() ? 3 : 2, 5);
  const std::string last = std::to_string(world().size() - 1);
  EXPECT_THAT(
      thrown_by<MismatchError>([&] { gather(world(), mine, all, twos, 0); }),
      HasSubstr("Rank " + last + " sends 3 elements of float32 to rank 0, which expects 2"));
  EXPECT_THAT(
      thrown_by<MismatchError>([&] { scatter(world(), all, mine, twos, 0); }),
      HasSubstr("Rank 0 sends 2 elements of float32 to rank " + last + ", which expects 3"));

  std::vector<int> skewed = twos;
  if (is_odd_one()) {
    skewed.front() = 1;
    skewed.back() = 3;
  }
  std::vector<float> output(all.size(), 7);
  EXPECT_THAT(
      thrown_by<MismatchError>([&] { all_to_all(world(), all, output, skewed, twos); }),
      HasSubstr("Rank " + last + " sends 1 elements of float32 to rank 0, which expects 2"));
  EXPECT_THAT(thrown_by<MismatchError>([&] { all_gather(world(), mine, all, skewed); }),
              HasSubstr("count 0: 1"));
  EXPECT_THAT(thrown_by<MismatchError>([&] { reduce_scatter(world(), all, mine, skewed); }),
              HasSubstr("count 0: 1"));
  EXPECT_THAT(all, Each(1));
  EXPECT_THAT(mine, Each(5));
  EXPECT_THAT(output, Each(7));
  expect_usable();
}

TEST(Mismatch, ReachesAFutureAndSparesTheNext) {
  REQUIRE_RANKS(2);
  std::vector<int> wrong(is_odd_one() ? 2 : 3);
  int right = 1;
  // The second future is dropped while the first one's error unwinds.
  thrown_by<MismatchError>([&] {
    const Future<void> first = all_reduce_async(world(), wrong).then([] { ADD_FAILURE(); });
    const Future<void> second = all_reduce_async(world(), right);
    first.wait();
  });
  EXPECT_EQ(right, world().size());
  expect_usable();
}

TEST(BadArgument, OnEveryRank) {
  for (const std::string& name : rooted) {
    EXPECT_THAT(provoke<ArgumentError>(name, {.root = world().size()}), HasSubstr("out of range"));
    provoke<ArgumentError>(name, {.root = -1});
  }
  for (const std::string& name : reducing) {
    EXPECT_THAT(provoke<ArgumentError>(name, {.op = ReduceOp::bit_or}),
                HasSubstr("bit_or is not defined for float32"));
  }
  std::vector<float> data(world().size() * 2 + 1);
  std::vector<int> other(world().size());
  const auto refused = [](auto call) { return thrown_by<ArgumentError>(call); };
  EXPECT_THAT(refused([&] { all_gather(world(), data[0], data); }), HasSubstr("blocks of 1"));
  EXPECT_THAT(refused([&] { all_gather(world(), data[0], other); }), HasSubstr("one dtype"));
  EXPECT_THAT(refused([&] { all_gather(world(), 1, other, {}); }), HasSubstr("0 counts"));
  EXPECT_THAT(refused([&] { all_gather(world(), 1, other, std::vector(other.size(), -1)); }),
              HasSubstr("out of range"));
  EXPECT_THAT(refused([&] { all_reduce(world(), View(data.data(), {2}, {0})); }),
              HasSubstr("overlap"));
  if (!cuda::is_available()) {
    EXPECT_THAT(
        thrown_by<DeviceError>([&] { all_reduce(world(), as_view(data).on(Device::cuda)); }),
        HasSubstr("needs a GPU"));
  }
  EXPECT_THAT(refused([&] { broadcast_coalesced(world(), {data}, 0, {0}); }),
              HasSubstr("bucket_bytes"));
  EXPECT_THAT(refused([&] { allocate_shared(world(), {-1}); }), HasSubstr("negative"));
  EXPECT_THAT(refused([&] { send(world(), data, world().size()); }), HasSubstr("out of range"));
  EXPECT_THAT(refused([&] { recv(world(), data, -5); }), HasSubstr("out of range"));
  expect_usable();
}

TEST(BadArgument, OnOneRankReachesAll) {
  REQUIRE_RANKS(2);
  float value = 3;
  const View view(is_odd_one() ? nullptr : &value, {1});
  try {
    all_reduce(world(), view);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const ArgumentError&) {
    EXPECT_TRUE(is_odd_one());
  } catch (const RemoteError& error) {
    EXPECT_FALSE(is_odd_one());
    EXPECT_EQ(error.rank(), world().size() - 1);
    EXPECT_THAT(error.what(), HasSubstr("null pointer"));
  }
  EXPECT_EQ(value, 3);
  expect_usable();
}

TEST(Mismatch, BetweenASendAndItsReceive) {
  REQUIRE_RANKS(2);
  std::vector<float> large(100000, 1);
  std::vector<float> small(2, 1);
  if (world().rank() == 0) {
    send(world(), std::vector<int>(2), 1);
    EXPECT_THAT(thrown_by<MismatchError>([&] { send(world(), large, 1); }),
                HasSubstr("expects 2 elements"));
    thrown_by<ArgumentError>([&] { send(world(), View(static_cast<float*>(nullptr), {2}), 1); });
    EXPECT_THAT(thrown_by<RemoteError>([&] { send(world(), large, 1); }), HasSubstr("overlap"));
  } else if (world().rank() == 1) {
    const auto receive = [&] { recv(world(), small, 0); };
    EXPECT_THAT(thrown_by<MismatchError>(receive), HasSubstr("rank 0 sends 2 elements of int32"));
    EXPECT_THAT(thrown_by<MismatchError>(receive), HasSubstr("sends 100000 elements"));
    EXPECT_THAT(thrown_by<RemoteError>(receive), HasSubstr("null pointer"));
    thrown_by<ArgumentError>([&] { recv(world(), View(small.data(), {large.size()}, {0}), 0); });
    EXPECT_THAT(small, Each(1));
  }
  expect_usable();
}

}  // namespace
}  // namespace cohort::test
