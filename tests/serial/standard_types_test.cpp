#include <cohort/tensor/serial.hpp>

#include "serial/round_trip.hpp"

namespace {

using namespace cohort;
using namespace std::chrono_literals;
using std::string;

template <class... Ts>
void expect_round_trips(const Ts&... objects) {
  const auto check = []<class T>(const T& object) {
    EXPECT_TRUE(round_trip(object) == object) << serial::type_name<T>();
  };
  (check(objects), ...);
}

enum class Phase : std::uint8_t { solid, liquid };
enum class Switch : bool { off, on };

TEST(StandardTypes, Scalars) {
  expect_round_trips(true, 'x', -5, ~std::uint64_t{0}, 0.1F, 0.1L, std::byte{7}, Phase::liquid,
                     Switch::on, std::complex(1.0, -2.0), Float16(1.5F), 90ms,
                     std::chrono::system_clock::now(), Shape{2, -3});
}

TEST(StandardTypes, Sequences) {
  expect_round_trips(string("a\0b", 3), std::u32string(U"xy"), std::vector<int>(),
                     std::vector<string>{"", "b"}, std::deque<bool>{true, false},
                     std::vector<bool>{1, 0, 0, 1, 1, 1, 0, 1, 1}, std::list{1.5, 2.5},
                     std::forward_list{1, 2, 3}, std::array<string, 2>{"a", "b"},
                     std::vector<std::array<int, 0>>(3), std::bitset<11>(0x405),
                     std::stack<int>({1, 2}), std::queue<int>({1, 2}));
  const std::priority_queue<int> heap({}, {3, 9, 4});
  EXPECT_EQ(round_trip(heap).top(), 9);
}

TEST(StandardTypes, SetsAndMaps) {
  expect_round_trips(std::set<int, std::greater<>>{1, 2}, std::multiset{1, 1, 2},
                     std::unordered_set<string>{"a", "b"}, std::unordered_multiset{4, 4},
                     std::map<std::pair<int, int>, string>{{{1, 2}, "a"}},
                     std::multimap<int, int>{{1, 5}, {1, 4}},
                     std::unordered_map<string, std::vector<int>>{{"a", {1}}, {"b", {}}},
                     std::unordered_multimap<int, bool>{{1, true}, {1, false}});
}

TEST(StandardTypes, OptionalsVariantsAndTuples) {
  using Twice = std::variant<int, std::monostate, int>;
  expect_round_trips(std::optional<int>(), std::optional<std::optional<int>>(std::in_place),
                     Twice(std::in_place_index<2>, 7), Twice(std::monostate()),
                     std::tuple(1, string("a"), std::tuple()), std::pair(true, 2.0));
}

TEST(SmartPointers, SharedTargetsStayShared) {
  const auto shared = std::make_shared<string>("a");
  const auto copy = round_trip(std::vector<std::shared_ptr<const string>>{
      shared, nullptr, std::make_shared<string>("a"), shared});
  EXPECT_EQ(*copy[0], "a");
  EXPECT_EQ(copy[1], nullptr);
  EXPECT_NE(copy[2], copy[0]);
  EXPECT_EQ(copy[3], copy[0]);
  EXPECT_EQ(copy[0].use_count(), 2);
}

TEST(SmartPointers, AStructAndItsFirstMemberAreDifferentTargets) {
  const auto pair = std::make_shared<std::pair<int, int>>(1, 2);
  const auto copy = round_trip(std::tuple(pair, std::shared_ptr<int>(pair, &pair->first)));
  EXPECT_EQ(std::get<0>(copy)->second, 2);
  EXPECT_EQ(*std::get<1>(copy), 1);
}

struct Node {
  std::shared_ptr<Node> next;
  std::weak_ptr<Node> previous;
};

TEST(SmartPointers, OnlyAWeakPointerMayCloseACycle) {
  const auto head = std::make_shared<Node>();
  head->next = std::make_shared<Node>(Node{nullptr, head});
  const auto copy = round_trip(head);
  EXPECT_EQ(copy->next->previous.lock(), copy);
  EXPECT_EQ(copy.use_count(), 1);

  head->next->next = head;
  EXPECT_THAT([&] { serial::encode(head); }, throws<ArgumentError>("leads back to a Node"));
  head->next = nullptr;
}

struct Animal {
  virtual ~Animal() = default;
  int legs = 4;
};
COHORT_FIELDS(Animal, legs);
struct Bird : Animal {};

TEST(SmartPointers, SlicingIsRefused) {
  EXPECT_EQ(round_trip(std::make_unique<Animal>())->legs, 4);
  const auto refusal = throws<ArgumentError>("a Bird would be cut down to its base Animal");
  EXPECT_THAT([] { serial::encode(std::unique_ptr<Animal>(std::make_unique<Bird>())); }, refusal);
  EXPECT_THAT([] { serial::encode(std::shared_ptr<Animal>(std::make_shared<Bird>())); }, refusal);
  EXPECT_THAT([] { serial::encode<Animal>(Bird()); }, refusal);
}

TEST(Tensors, KeepDtypeShapeAndValuesButNoHistory) {
  const Tensor copy = round_trip(Tensor::from({1.0, 2.0, 3.0, 4.0}, {2, 2}).set_requires_grad());
  EXPECT_EQ(to_string(copy.layout()), "float64[2, 2]");
  EXPECT_THAT(copy.to_vector<double>(), testing::ElementsAre(1, 2, 3, 4));
  EXPECT_FALSE(copy.requires_grad());
  EXPECT_FALSE(round_trip(Tensor()).defined());
  EXPECT_EQ(serial::encode(Tensor()).back(), std::byte{15});  // As checkpoints have it.
  EXPECT_EQ(round_trip(Tensor::empty({5, 0})).shape(), Shape(5, 0));
  EXPECT_TRUE(round_trip(Tensor::ones({}, DType::boolean)).item<bool>());
}

TEST(Tensors, MayHaveAnyStrides) {
  for (const int length : {3, 50'000}) {
    std::vector<std::int64_t> numbers = Tensor::arange(2 * length).to_vector<std::int64_t>();
    const Tensor backwards = Tensor::wrap(View(&numbers.back(), {length}, {-2}));
    const Tensor copy = round_trip(backwards);
    EXPECT_TRUE(copy.is_contiguous());
    EXPECT_EQ(copy.to_vector<std::int64_t>(), backwards.to_vector<std::int64_t>());
  }
}

}  // namespace
