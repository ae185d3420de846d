#include <memory_resource>

#include "serial/round_trip.hpp"
#include "serial/samples.hpp"

// Names leave out anonymous namespaces, so these two stand for one name in two programs.
struct Cell {
  std::int32_t id;
  float mass;
};
using GlobalCell = Cell;

namespace {

using namespace cohort;
using serial::fingerprint;

namespace {
struct Cell {
  float mass;
  std::int32_t id;
};
}  // namespace

struct Other {
  std::int32_t id;
  float mass;
};

template <class... Ts>
void expect_distinct() {
  EXPECT_EQ(std::set({fingerprint<Ts>()...}).size(), sizeof...(Ts));
}

TEST(Fingerprint, TellsTypesApart) {
  using std::vector;
  expect_distinct<int, unsigned, float, char, std::int8_t, bool, std::string, vector<char>,
                  vector<int>, vector<vector<int>>, std::list<int>, std::set<int>,
                  std::map<int, int>, std::array<int, 2>, std::array<int, 3>, std::pair<int, int>,
                  std::tuple<int, int>, std::variant<int, float>, std::variant<float, int>,
                  std::optional<int>, std::unique_ptr<int>, std::shared_ptr<int>,
                  std::chrono::seconds, std::chrono::minutes, Float16, BFloat16,
                  std::tuple<std::tuple<int>, int>, std::tuple<std::tuple<int, int>>>();
}

TEST(Fingerprint, CoversBothNameAndLayout) {
  ASSERT_EQ(serial::type_name<Cell>(), serial::type_name<GlobalCell>());
  expect_distinct<Cell, GlobalCell, Other>();
}

TEST(Fingerprint, IgnoresSpellingAndAllocators) {
  EXPECT_EQ(fingerprint<long>(), fingerprint<long long>());
  EXPECT_EQ(fingerprint<std::pmr::string>(), fingerprint<std::string>());
}

// Stored bytes and other programs depend on these, whatever the compiler.
TEST(Fingerprint, IsPinned) {
  EXPECT_EQ(fingerprint<std::vector<double>>(), 7480952913149877635U);
  EXPECT_EQ(fingerprint<samples::Tree<samples::Label>>(), 17129670199990998233U);
}

TEST(Fingerprint, GuardsDecoding) {
  EXPECT_THAT([] { serial::decode<Other>(serial::encode(GlobalCell{})); },
              throws<DecodeError>("the bytes do not hold a Other"));
}

TEST(TypeName, ReadsLikeSourceCode) {
  EXPECT_EQ((serial::type_name<std::map<std::string, std::vector<samples::Point>>>()),
            "std::map<std::string, std::vector<samples::Point>>");
}

}  // namespace
