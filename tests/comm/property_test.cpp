// Compares every tensor collective with a serial computation, over random dtypes, shapes, strides,
// roots and groups. All ranks draw the same cases from a seed, and each draws its own layouts.

#include <algorithm>
#include <functional>
#include <numeric>

#include "comm/random_arrays.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using Sizes = std::vector<std::int64_t>;

struct Case {
  Case(const Group& ranks, std::uint64_t number)
      : group(ranks), seed(number), shared(seed), own(seed * 977 + group.rank() + 1) {}

  Values values_of(int rank, std::int64_t count) const {
    return sample_values(seed, rank, dtype, count);
  }

  Values reduced(std::int64_t count) const {
    std::vector<Values> all(size);
    for (int rank = 0; rank < size; ++rank) all[rank] = values_of(rank, count);
    return serial_reduction(all, dtype, op);
  }

  /// One block size for each rank: all alike, unless the case is uneven.
  Sizes draw_sizes() {
    Sizes sizes(size, shared.count() / (1 + size / 4));
    for (std::int64_t& count : sizes) count = uneven ? shared.count() / (1 + size / 4) : count;
    return sizes;
  }

  Values concatenated(const Sizes& sizes) const {
    Values all;
    for (int rank = 0; rank < size; ++rank)
      std::ranges::copy(values_of(rank, sizes[rank]), std::back_inserter(all));
    return all;
  }

  Group group;
  std::uint64_t seed;
  Dice shared;
  Dice own;
  int me = group.rank();
  int size = group.size();
  DType dtype = shared.dtype();
  ReduceOp op = shared.op(dtype);
  int root = static_cast<int>(shared.below(size));
  bool uneven = shared.chance(2);
  bool async = own.chance(2);  // The two forms match each other.
};

std::int64_t total(const Sizes& sizes, int before = -1) {
  return std::reduce(sizes.begin(), before < 0 ? sizes.end() : sizes.begin() + before);
}

Values block_of(const Values& all, const Sizes& sizes, int rank) {
  const auto first = all.begin() + total(sizes, rank);
  return {first, first + sizes[rank]};
}

/// The world, and this rank's part of a shuffled split of it.
const std::vector<Group>& groups() {
  static const std::vector<Group> all = [] {
    Dice dice(world().size());
    std::vector<int> keys(world().size());
    for (int& key : keys) key = static_cast<int>(dice.below(100));
    return std::vector{world(),
                       world().split(world().rank() % 3 == 1 ? 1 : 0, keys[world().rank()])};
  }();
  return all;
}

void for_each_case(const std::function<bool(Case&)>& holds) {
  const std::uint64_t cases = world().size() > 8 ? 24 : 96;
  for (std::uint64_t seed = 0; seed < cases; ++seed) {
    Case test(groups()[seed % 4 == 3 ? 1 : 0], seed);
    EXPECT_TRUE(holds(test)) << "seed " << seed << ", " << to_string(test.dtype) << ", "
                             << to_string(test.op) << (test.uneven ? ", uneven" : "");
  }
}

// Calls the blocking or the asynchronous form, as the case says.
#define CALL(name, ...) \
  (c.async ? name##_async(c.group, __VA_ARGS__).wait() : name(c.group, __VA_ARGS__))

TEST(Property, AllReduce) {
  for_each_case([](Case& c) {
    const std::int64_t count = c.shared.count();
    const RandomArray data(c.own, c.dtype, c.values_of(c.me, count));
    CALL(all_reduce, data.view(), c.op);
    return data.holds(c.reduced(count));
  });
}

TEST(Property, Reduce) {
  for_each_case([](Case& c) {
    const std::int64_t count = c.shared.count();
    const RandomArray data(c.own, c.dtype, c.values_of(c.me, count));
    CALL(reduce, data.view(), c.root, c.op);
    return data.holds(c.me == c.root ? c.reduced(count) : c.values_of(c.me, count));
  });
}

TEST(Property, Broadcast) {
  for_each_case([](Case& c) {
    const std::int64_t count = c.shared.count();
    const RandomArray data(c.own, c.dtype, c.values_of(c.me, count));
    CALL(broadcast, data.view(), c.root);
    return data.holds(c.values_of(c.root, count));
  });
}

TEST(Property, AllGather) {
  for_each_case([](Case& c) {
    const Sizes sizes = c.draw_sizes();
    const RandomArray input(c.own, c.dtype, c.values_of(c.me, sizes[c.me]));
    const RandomArray output(c.own, c.dtype, total(sizes));
    c.uneven ? CALL(all_gather, input.view(), output.view(), sizes)
             : CALL(all_gather, input.view(), output.view());
    return output.holds(c.concatenated(sizes)) && input.holds(c.values_of(c.me, sizes[c.me]));
  });
}

TEST(Property, Gather) {
  for_each_case([](Case& c) {
    const Sizes sizes = c.draw_sizes();
    const bool is_root = c.me == c.root;
    const RandomArray input(c.own, c.dtype, c.values_of(c.me, sizes[c.me]));
    const RandomArray output(c.own, c.dtype, is_root ? total(sizes) : 3);
    c.uneven ? CALL(gather, input.view(), output.view(), is_root ? sizes : Sizes(), c.root)
             : CALL(gather, input.view(), output.view(), c.root);
    return output.holds(is_root ? c.concatenated(sizes) : Values(3, 1));
  });
}

TEST(Property, Scatter) {
  for_each_case([](Case& c) {
    const Sizes sizes = c.draw_sizes();
    const bool is_root = c.me == c.root;
    const RandomArray input(c.own, c.dtype, is_root ? c.concatenated(sizes) : Values());
    const RandomArray output(c.own, c.dtype, sizes[c.me]);
    c.uneven ? CALL(scatter, input.view(), output.view(), is_root ? sizes : Sizes(), c.root)
             : CALL(scatter, input.view(), output.view(), c.root);
    return output.holds(c.values_of(c.me, sizes[c.me]));
  });
}

TEST(Property, ReduceScatter) {
  for_each_case([](Case& c) {
    const Sizes sizes = c.draw_sizes();
    const RandomArray input(c.own, c.dtype, c.values_of(c.me, total(sizes)));
    const RandomArray output(c.own, c.dtype, sizes[c.me]);
    c.uneven ? CALL(reduce_scatter, input.view(), output.view(), sizes, c.op)
             : CALL(reduce_scatter, input.view(), output.view(), c.op);
    return output.holds(block_of(c.reduced(total(sizes)), sizes, c.me)) &&
           input.holds(c.values_of(c.me, total(sizes)));
  });
}

TEST(Property, AllToAll) {
  for_each_case([](Case& c) {
    std::vector<Sizes> sent(c.size, c.draw_sizes());
    for (Sizes& sizes : sent) sizes = c.uneven ? c.draw_sizes() : sizes;
    Sizes received;
    Values expected;
    for (int rank = 0; rank < c.size; ++rank) {
      received.push_back(sent[rank][c.me]);
      std::ranges::copy(block_of(c.values_of(rank, total(sent[rank])), sent[rank], c.me),
                        std::back_inserter(expected));
    }
    const RandomArray input(c.own, c.dtype, c.values_of(c.me, total(sent[c.me])));
    const RandomArray output(c.own, c.dtype, total(received));
    c.uneven ? CALL(all_to_all, input.view(), output.view(), sent[c.me], received)
             : CALL(all_to_all, input.view(), output.view());
    return output.holds(expected);
  });
}

TEST(Property, SendAndReceive) {
  for_each_case([](Case& c) {
    const std::int64_t count = c.shared.count();
    const int tag = static_cast<int>(c.shared.below(1 << 30)) - 1000;
    const int source = (c.me - c.root + c.size) % c.size;
    const RandomArray input(c.own, c.dtype, c.values_of(c.me, count));
    const RandomArray output(c.own, c.dtype, count);
    const Future<void> sent = send_async(c.group, input.view(), (c.me + c.root) % c.size, tag);
    const int from = c.uneven ? any_source : source;
    const int sender = c.async ? recv_async(c.group, output.view(), from, tag).get()
                               : recv(c.group, output.view(), from, tag);
    sent.wait();
    return sender == source && output.holds(c.values_of(source, count));
  });
}

TEST(Property, Coalesced) {
  for_each_case([](Case& c) {
    const bool reduces = c.uneven;
    c.op = c.shared.chance(2) ? ReduceOp::sum : ReduceOp::product;
    const CoalesceOptions options{std::size_t{20} << c.shared.below(16)};
    const std::int64_t longest = static_cast<std::int64_t>(options.bucket_bytes) * 4;
    std::vector<RandomArray> arrays;
    std::vector<Values> expected;
    std::vector<View> views;
    arrays.reserve(8);
    for (std::int64_t left = c.shared.below(8); left > 0; --left) {
      c.dtype = c.shared.dtype();
      const std::int64_t count = c.shared.count() % longest;
      views.push_back(arrays.emplace_back(c.own, c.dtype, c.values_of(c.me, count)).view());
      expected.push_back(reduces ? c.reduced(count) : c.values_of(c.root, count));
    }
    reduces ? CALL(all_reduce_coalesced, views, c.op, options)
            : CALL(broadcast_coalesced, views, c.root, options);
    return std::ranges::equal(arrays, expected, std::mem_fn(&RandomArray::holds));
  });
}

}  // namespace
}  // namespace cohort::test
