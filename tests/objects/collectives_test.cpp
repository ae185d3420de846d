// Each collective beside a serial computation. Any rank can work out what any other sends, because
// the objects come from seeds.

#include <cohort/comm/objects.hpp>

#include "serial/samples.hpp"
#include "support/mpi_test.hpp"

namespace {

using namespace cohort;
using test::world;

template <class Text>
class Collectives : public testing::Test {
 protected:
  using Tree = samples::Tree<Text>;
  using Trees = std::vector<Tree>;

  /// Calls `body(root, asynchronous)` for seeds that reach every stage of the exchange.
  template <class Body>
  void for_each_seed(Body body) {
    for (seed_ = 0; seed_ < 24; ++seed_) {
      SCOPED_TRACE(testing::Message() << "seed " << seed_);
      body(seed_ % world().size(), seed_ / 6 % 2 == 1);
    }
  }

  /// Ranks are all tiny, all small, or of very different sizes.
  Tree tree(int from, int to = 0) const {
    std::mt19937_64 random((seed_ * 100 + from) * 100 + to);
    if (seed_ % 6 == 0)
      return {.value = std::int64_t{from * 100 + to}, .table = {}, .extra = {}, .children = {}};
    constexpr std::array<std::size_t, 3> longest{8, 6'000, 40'000};
    return samples::random_tree<Text>(random, longest[random() % std::min(seed_ % 6, 3)], 2);
  }

  Trees from_each(int to = 0) const {
    Trees trees;
    for (int from = 0; from < world().size(); ++from) trees.push_back(tree(from, to));
    return trees;
  }

  Trees to_each() const {
    Trees trees;
    for (int to = 0; to < world().size(); ++to) trees.push_back(tree(rank, to));
    return trees;
  }

  const int rank = world().rank();

 private:
  int seed_ = 0;
};

// The first is filled in place, and the second goes through a buffer.
using Texts = testing::Types<std::string, samples::Label>;
TYPED_TEST_SUITE(Collectives, Texts);

TYPED_TEST(Collectives, AllGather) {
  this->for_each_seed([&](int, bool async) {
    const auto mine = this->tree(this->rank);
    EXPECT_TRUE((async ? all_gather_object_async(world(), mine).get()
                       : all_gather_object(world(), mine)) == this->from_each());
  });
}

TYPED_TEST(Collectives, Gather) {
  this->for_each_seed([&](int root, bool async) {
    const auto mine = this->tree(this->rank);
    const auto all =
        async ? gather_object_async(world(), mine, root).get() : gather_object(world(), mine, root);
    EXPECT_TRUE(this->rank == root ? all == this->from_each() : all.empty());
  });
}

TYPED_TEST(Collectives, Broadcast) {
  this->for_each_seed([&](int root, bool async) {
    auto object = this->tree(this->rank);
    typename TestFixture::Trees list(this->rank == root ? 2 : this->rank, object);
    if (async) {
      auto pending = broadcast_object_async(world(), std::move(object), root);
      list = broadcast_object_list_async(world(), list, root).get();
      object = pending.get();
    } else {
      broadcast_object(world(), object, root);
      broadcast_object_list(world(), list, root);
    }
    EXPECT_TRUE(object == this->tree(root));
    EXPECT_TRUE(list == typename TestFixture::Trees(2, object));
  });
}

TYPED_TEST(Collectives, Scatter) {
  this->for_each_seed([&](int root, bool async) {
    auto list = this->to_each();
    if (this->rank != root) list.clear();
    EXPECT_TRUE((async ? scatter_object_list_async(world(), list, root).get()
                       : scatter_object_list(world(), list, root)) == this->tree(root, this->rank));
  });
}

TYPED_TEST(Collectives, AllToAll) {
  this->for_each_seed([&](int, bool async) {
    EXPECT_TRUE((async ? all_to_all_object_list_async(world(), this->to_each()).get()
                       : all_to_all_object_list(world(), this->to_each())) ==
                this->from_each(this->rank));
  });
}

TYPED_TEST(Collectives, SendAndReceiveRoundARing) {
  using Tree = typename TestFixture::Tree;
  const int next = (this->rank + 1) % world().size();
  const int previous = (this->rank + world().size() - 1) % world().size();
  this->for_each_seed([&](int tag, bool async_send) {
    if (async_send) {
      const auto sent = send_object_async(world(), this->tree(this->rank), next, tag);
      EXPECT_TRUE(recv_object<Tree>(world(), previous, tag) == this->tree(previous));
      sent.wait();
    } else {
      const auto received = recv_object_async<Tree>(world(), previous, tag);
      send_object(world(), this->tree(this->rank), next, tag);
      EXPECT_TRUE(received.get() == this->tree(previous));
    }
  });
}

TEST(AllReduceObject, FoldsFromTheLeftInRankOrder) {
  const auto bracket = [](const std::string& a, const std::string& b) { return "(" + a + b + ")"; };
  std::string expected = "0";
  for (int rank = 1; rank < world().size(); ++rank)
    expected = bracket(expected, std::to_string(rank));
  const std::string mine = std::to_string(world().rank());
  EXPECT_EQ(all_reduce_object(world(), mine, bracket), expected);
  EXPECT_EQ(all_reduce_object_async(world(), mine, bracket).get(), expected);
}

TEST(ReceiveFromAny, NamesTheSender) {
  const auto sent = send_object_async(world(), std::to_string(world().rank()), 0, 77);
  std::set<int> sources;
  for (int left = world().rank() == 0 ? world().size() : 0; left > 0; --left) {
    const auto [text, source] = left % 2 == 0
                                    ? recv_object_from_any<std::string>(world(), 77)
                                    : recv_object_from_any_async<std::string>(world(), 77).get();
    EXPECT_EQ(text, std::to_string(source));
    EXPECT_TRUE(sources.insert(source).second);
  }
  sent.wait();
}

TEST(Objects, MayBeBoolsOrMoveOnly) {
  const int rank = world().rank();
  const std::vector<bool> odd = all_gather_object(world(), rank % 2 == 1);
  EXPECT_EQ(scatter_object_list(world(), odd, 0), rank % 2 == 1);
  EXPECT_EQ(*broadcast_object_async(world(), std::make_unique<int>(rank + 5), 0).get(), 5);
  EXPECT_EQ(*all_gather_object_async(world(), std::make_unique<int>(rank)).get().at(rank), rank);
}

TEST(Objects, MayHaveALargeTargetThatNothingOwnsOnArrival) {
  const auto owner = std::make_shared<std::vector<char>>(40 << 20);  // Unmapped once freed.
  std::weak_ptr<std::vector<char>> pointer = owner;
  broadcast_object(world(), pointer, 0);
  EXPECT_EQ(pointer.expired(), world().rank() != 0);
}

TEST(Objects, MayHaveLongHeadsAndNoPayloads) {
  const auto words = [](int rank) {
    return std::vector<std::string>(rank == 0 ? 60 : 1, std::string(20'000, 'a' + rank));
  };
  const auto all = all_gather_object(world(), words(world().rank()));
  for (int rank = 0; rank < world().size(); ++rank) EXPECT_TRUE(all.at(rank) == words(rank));
}

// With thousands of ranks, not even one size for each fits on the ballot. Tiny messages do the
// same.
TEST(Objects, SizesMayTakeAStageOfTheirOwn) {
  const Runtime runtime(world().mpi_comm(), {.max_message_bytes = 16});
  const auto text = [](int from, int to) { return std::string(7 * from + to, 'a' + from); };
  const int rank = world().rank();
  std::vector<std::string> outgoing, expected;
  for (int peer = 0; peer < world().size(); ++peer) {
    outgoing.push_back(text(rank, peer));
    expected.push_back(text(peer, rank));
  }
  EXPECT_EQ(all_to_all_object_list(runtime.world(), outgoing), expected);
  const int last = world().size() - 1;
  EXPECT_EQ(scatter_object_list(runtime.world(), outgoing, last), expected[last]);
}

TEST(Objects, AnAsynchronousCallIsNotDisturbedByWritesThroughOtherHandles) {
  const Tensor tensor = Tensor::full({100'000}, world().rank());
  const auto pointer = std::make_shared<std::vector<int>>(100'000, world().rank());
  const auto pending = all_gather_object_async(world(), std::pair(tensor, pointer));
  tensor.fill(-1);
  pointer->assign(200'000, -1);
  for (int rank = 0; rank < world().size(); ++rank) {
    EXPECT_TRUE(pending.get().at(rank).first.to_vector<int>() == std::vector(100'000, rank));
    EXPECT_TRUE(*pending.get().at(rank).second == std::vector(100'000, rank));
  }
}

}  // namespace
