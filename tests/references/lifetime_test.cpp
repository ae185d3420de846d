// When values are freed.

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <mutex>
#include <random>

#include "references/session.hpp"
#include "rpc/engine.hpp"
#include "rpc/references/references.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;

TEST(Lifetime, AValueLivesAsLongAsAnyRankRefersToIt) {
  Session s;
  RRef<Counted> value;
  if (s.rank == 0) value = s.agent.own(Counted::make(5));
  broadcast_object(world(), value, 0);
  if (s.rank != s.last) value = {};
  barrier(world());
  linger(10ms);
  EXPECT_EQ(Counted::alive(), s.rank == 0 ? 1 : 0);
  barrier(world());
  if (s.rank == s.last) {
    EXPECT_EQ(std::exchange(value, {}).to_here().number, 5);
  }
  s.expect_nothing_live();
}

TEST(Lifetime, AReferenceMayGoBeforeItsValueExists) {
  Session s;
  const int made = Counted::made();
  std::ignore = s.agent.remote(s.next, make_behind_gate, 1);
  barrier(world());
  s.open_gate();
  EXPECT_TRUE(eventually([&] { return Counted::made() == made + 1; }));
  s.expect_nothing_live();
}

struct Link {
  RRef<Link> next;
  Counted counted;
};

TEST(Lifetime, AChainOfValuesAcrossRanksUnravels) {
  constexpr rpc::Function<Link(RRef<Link>)> prepend{"prepend"};
  Session s({}, [&](rpc::Agent& agent) {
    agent.define(prepend, [](const RRef<Link>& next) { return Link{next, Counted::make(0)}; });
  });
  RRef<Link> head;
  for (int i = 0; i < 50; ++i) head = s.agent.remote(i % s.size, prepend, head);
  int length = 0;
  for (RRef<Link> link = head; link.valid(); link = link.to_here().next) ++length;
  EXPECT_EQ(length, 50);
  head = {};
  s.expect_nothing_live();
}

struct Unreadable {
  RRef<Counted> value;

  void save(auto& archive) const { archive(value); }
  void load(auto& /*archive*/) { throw std::runtime_error("unreadable"); }
};

struct Unwritable {
  RRef<Counted> value;

  void serialize(auto& archive) {
    archive(value);
    throw std::runtime_error("unwritable");
  }
};

TEST(Lifetime, AMessageThatIsNeverDecodedReturnsItsWeight) {
  constexpr rpc::Function<void(RRef<Counted>)> nowhere{"nowhere"};
  constexpr rpc::Function<void(RRef<Counted>)> other_signature{"make_counted"};
  constexpr rpc::Function<void(Unreadable)> unreadable{"unreadable"};
  constexpr rpc::Function<void(Unwritable)> unwritable{"unwritable"};
  Session s({}, [&](rpc::Agent& agent) { agent.define(unreadable, [](const Unreadable&) {}); });
  {
    const RRef<Counted> value = s.agent.remote(s.next, make_counted, 7);
    EXPECT_THROW(s.agent.call(s.last, nowhere, value), Error);
    EXPECT_THROW(s.agent.call(s.last, other_signature, value), Error);
    EXPECT_THROW(s.agent.call(s.last, unreadable, Unreadable{value}), Error);
    EXPECT_THROW(s.agent.call(s.last, unwritable, Unwritable{value}), std::runtime_error);
    EXPECT_THROW(s.agent.call(s.size, number_of, value), Error);

    EXPECT_THROW(all_gather_object(world(), Unreadable{value}), std::runtime_error);
    EXPECT_THROW(all_gather_object(world(), Unwritable{value}), std::runtime_error);
    EXPECT_THROW(send_object(world(), value, s.size), ArgumentError);
    if (s.size > 1) {
      EXPECT_THROW(gather_object(world(), value, s.rank), MismatchError);
    }
    const Future<void> sent =
        send_object_async(world(), std::pair(value, Tensor::zeros({1 << 16})), s.next);
    EXPECT_THROW(recv_object<int>(world(), (s.rank + s.last) % s.size), MismatchError);
    EXPECT_THROW(sent.wait(), MismatchError);
    const Future<void> small = send_object_async(world(), value, s.next);  // It awaits no answer.
    EXPECT_THROW(recv_object<int>(world(), (s.rank + s.last) % s.size), MismatchError);
    linger(5ms);
    EXPECT_EQ(value.to_here().number, 7);
  }
  s.expect_nothing_live();
}

TEST(Lifetime, ALateReplyReturnsItsWeight) {
  constexpr rpc::Function<RRef<Counted>()> slow{"slow"};
  const auto gate = std::make_shared<detail::ValueState<void>>();
  const int made = Counted::made();
  Session s({}, [&](rpc::Agent& agent) {
    agent.define(slow, [&] {
      Future<void>(gate).wait();
      return agent.own(Counted::make(0));
    });
  });
  EXPECT_THROW(s.agent.call(s.next, {.timeout = 20ms}, slow), TimeoutError);
  barrier(world());
  gate->finish();
  EXPECT_TRUE(eventually([&] { return Counted::made() == made + 1; }));
  s.expect_nothing_live();
}

/// Ranks that pass references on at random, each carrying the number that its value must have.
class Gossip {
 public:
  using Item = std::pair<RRef<Counted>, int>;
  static constexpr rpc::Function<Item(Item, int)> hear{"hear"};

  explicit Gossip(unsigned seed) : random_(seed * 100 + world().rank()) {}

  void define(rpc::Agent& agent) {
    agent.define(hear,
                 [this, &agent](const Item& item, int hops) { return on(agent, item, hops); });
    engine_of(agent)->scramble(pick(1000), 200us);
    // Releases travel in batches, so they are shuffled before that too.
    references_of(agent).lifetimes().hold_back_if(
        [random = std::mt19937(pick(1000))]() mutable { return random() % 8 != 0; });
  }

  void run(rpc::Agent& agent) {
    std::vector<Future<Item>> calls;
    for (int step = 0; step < 120; ++step) {
      const int number = pick(1'000'000);
      const Item item = pick(2) == 0 ? Item(agent.remote(any_rank(), make_counted, number), number)
                                     : swap({agent.own(Counted::make(number)), number});
      calls.push_back(agent.call_async(any_rank(), hear, item, pick(12)));
      if (step % 40 == 0) swap(all_gather_object(world(), item)[any_rank()]);
      if (calls.size() < 8) continue;
      std::swap(calls[pick(8)], calls.back());
      check(swap(calls.back().get()));
      calls.pop_back();
    }
    for (const Future<Item>& call : calls) check(call.get());
    barrier(world());
    const std::lock_guard lock(mutex_);
    kept_ = {};
  }

 private:
  Item on(rpc::Agent& agent, const Item& item, int hops) {
    if (pick(4) == 0) check(item);
    const Item passed = pick(4) == 0 ? swap(item) : item;
    return hops == 0 ? passed : agent.call(any_rank(), hear, passed, hops - 1);
  }

  // A value that was freed early is made anew by this mention, and never arrives.
  static void check(const Item& item) { EXPECT_EQ(item.first.to_here().number, item.second); }

  /// Keeps `item`, and returns one that was kept before, if there is one in its place.
  Item swap(const Item& item) {
    const int place = pick(kept_.size());
    const std::lock_guard lock(mutex_);
    const Item earlier = std::exchange(kept_[place], item);
    return earlier.first.valid() ? earlier : item;
  }

  int any_rank() { return pick(world().size()); }

  int pick(std::size_t count) {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(random_() % count);
  }

  std::mutex mutex_;
  std::mt19937 random_;
  std::array<Item, 16> kept_{};
};

TEST(Lifetime, RandomPassingFreesEverythingAndNothingEarly) {
  for (unsigned seed = 1; seed <= 2; ++seed) {
    SCOPED_TRACE(seed);
    Gossip gossip(seed);
    Session s({}, [&](rpc::Agent& agent) { gossip.define(agent); });
    gossip.run(s.agent);
    s.expect_nothing_live();
    EXPECT_GT(s.statistics().weight_refills, 0U);
  }
}

TEST(Scale, AHundredThousandLiveReferences) {
  constexpr int count = 100'000;
  Session s;
  {
    std::vector<RRef<Tensor>> mine;
    mine.reserve(count);
    for (int i = 0; i < count; ++i) mine.push_back(s.agent.own(Tensor::full({2}, i)));
    EXPECT_EQ(s.statistics().live_values, count);
    const auto theirs = all_gather_object(world(), mine)[s.next];
    int wrong = 0;
    for (int i = 0; i < count; ++i) wrong += theirs[i].to_here(rpc::element(1)).item<int>() != i;
    EXPECT_EQ(wrong, 0);
    EXPECT_EQ(theirs.back().is_one_sided(), s.reads_one_sided(s.next));
  }
  s.expect_nothing_live();
}

TEST(Scale, ACrowdOfReadersDoesNotHoldUpTheCallThatMakesTheValue) {
  constexpr rpc::Function<void()> release{"release"};
  Session s({.timeout = 20s},
            [&](rpc::Agent& agent) { agent.define(release, [&] { s.open_gate(); }); });
  std::vector<RRef<Counted>> copies;
  if (s.rank == 1) {
    copies.assign(detail::rpc::Scheduler::most_suspended, s.agent.remote(1, make_behind_gate, 7));
  }
  broadcast_object(world(), copies, 1);
  if (s.rank == 0) {
    std::vector<Future<Counted>> reads;
    reads.reserve(copies.size());
    for (const RRef<Counted>& copy : copies) reads.push_back(copy.to_here_async());
    EXPECT_NO_THROW(s.agent.call(1, release));
    EXPECT_NO_THROW(wait_all(reads));
  }
  barrier(world());
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(Scale, MemoryIsFlatOverAMillionReferences) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  Session s;
  const auto churn = [&](int count) {
    for (int done = 0; done < count; done += 200) {
      std::vector<RRef<Tensor>> batch;
      for (int i = 0; i < 100; ++i) {
        batch.push_back(s.agent.remote(s.next, make_range, 4));
        batch.push_back(s.agent.own(Tensor::empty({4})));
      }
      for (const RRef<Tensor>& one : batch) one.wait();
    }
    s.expect_nothing_live();
  };
  churn(50'000);
  const std::int64_t warm = resident_bytes();
  churn(1'000'000 / s.size);
  // The least that could leak with each reference is an allocation of 32 bytes.
  EXPECT_LT(resident_bytes() - warm, 4 << 20);
}

}  // namespace
}  // namespace cohort::test
