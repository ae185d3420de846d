#include <cohort/tensor/serial.hpp>

#include "serial/round_trip.hpp"

namespace {

using namespace cohort;

/// Expects that these numbers, taken for an encoded `T`, are refused with `reason`.
template <class T>
void expect_rejection(const std::vector<std::uint64_t>& numbers, const std::string& reason) {
  detail::ObjectWriter out;
  for (const std::uint64_t number : numbers) out.write_number(number);
  T object{};
  EXPECT_THAT([&] { detail::ObjectReader("test", out.stream()).get_object(object); },
              throws<DecodeError>(reason));
}

struct Nothing {};
struct Chain {
  std::unique_ptr<Chain> next;
};
struct Ring {
  std::shared_ptr<Ring> next;
};
struct Nest {
  std::vector<Nest> inner;
};

TEST(Damage, LengthsAreCheckedBeforeAnythingIsAllocated) {
  constexpr std::uint64_t exabyte = std::uint64_t{1} << 60;
  const std::string reason = "a length of 1152921504606846976";
  expect_rejection<std::string>({exabyte}, reason);
  expect_rejection<std::vector<std::complex<double>>>({exabyte}, reason);
  expect_rejection<std::vector<Nothing>>({exabyte}, reason);
  expect_rejection<std::unordered_map<int, int>>({exabyte}, reason);
  expect_rejection<std::vector<bool>>({exabyte}, "more bits than bytes");
  expect_rejection<Tensor>({2, 1, exabyte}, "cannot fit");
  expect_rejection<Tensor>({2, 2, exabyte, exabyte}, "cannot fit");
  expect_rejection<Tensor>({0, 2, exabyte, 0}, "cannot fit");
  expect_rejection<Tensor>({2, 1, 1000}, "cannot fit");
}

TEST(Damage, NestedContainersCannotEachClaimAllTheBytes) {
  expect_rejection<Nest>(std::vector<std::uint64_t>(120, 100), "at byte 2 of 120: a length of 100");
}

TEST(Damage, ImpossibleValuesAreRejected) {
  expect_rejection<bool>({2}, "a bool is 2");
  expect_rejection<std::variant<int, bool>>({2, 0}, "a variant's index is 2");
  expect_rejection<std::set<char>>({2, 7, 7}, "a key appears twice");
  expect_rejection<std::bitset<3>>({4, 0}, "wrong size");
  expect_rejection<Tensor>({16}, "a dtype is 16");
  expect_rejection<Tensor>({0, 0, 2}, "other than 0 and 1");
  expect_rejection<std::shared_ptr<Ring>>({1, 2}, "form a cycle");
  expect_rejection<std::pair<std::shared_ptr<char>, std::shared_ptr<int>>>({1, 0, 2},
                                                                           "another type");
  expect_rejection<int>({1}, "3 bytes are missing");
  expect_rejection<char>({1, 1, 1}, "2 bytes are left over");
}

TEST(Damage, NestingIsLimitedOnBothSides) {
  Chain chain;
  const auto lengthen = [&] { chain = Chain{std::make_unique<Chain>(std::move(chain))}; };
  for (int depth = 1; depth < serial::max_depth; ++depth) lengthen();
  EXPECT_NE(round_trip(chain).next, nullptr);
  lengthen();
  EXPECT_THAT([&] { serial::encode(chain); }, throws<ArgumentError>("nest more than 1000"));
  expect_rejection<Chain>(std::vector<std::uint64_t>(1'000'000, 1), "nest more than 1000");
}

}  // namespace
