#include <cohort/tensor/serial.hpp>

#include "serial/round_trip.hpp"
#include "serial/samples.hpp"

namespace {

using namespace cohort;
using detail::Arrays;
using testing::ElementsAre;
using Large = std::vector<double>;

const Large large(10'000, 1.5);

/// For each payload, whether it lies at `address`.
template <class T>
std::vector<bool> borrows(const T& object, const void* address, Arrays arrays = Arrays::borrowed) {
  detail::ObjectWriter out(arrays);
  out.put_object(object);
  std::vector<bool> found;
  for (const auto& payload : out.payloads()) found.push_back(payload.data == address);
  return found;
}

TEST(Payloads, LargeArraysAreBorrowedUnlessAskedOtherwise) {
  EXPECT_THAT(borrows(large, large.data()), ElementsAre(true));
  EXPECT_THAT(borrows(large, large.data(), Arrays::copied), ElementsAre(false));
  EXPECT_THAT(borrows(Large(10), nullptr), ElementsAre());
  const std::vector<samples::Point> points(10'000);
  EXPECT_THAT(borrows(points, points.data()), ElementsAre(true));
}

struct SavesTemporary {
  Large member;
  void save(auto& archive) const { archive(member, Large(member.size(), 2.5)); }
  void load(auto& archive) {
    Large second;
    archive(member, second);
    member.push_back(second.back());  // Reads what it has just loaded.
  }
};

TEST(Payloads, ATemporaryInASaveFunctionIsCopied) {
  const SavesTemporary object{large};
  const std::size_t before = memory_statistics().bytes_in_use;
  detail::ObjectWriter out;
  out.put_object(object);
  ASSERT_EQ(out.payloads().size(), 2U);
  EXPECT_EQ(static_cast<const void*>(out.payloads()[0].data), object.member.data());
  EXPECT_GE(memory_statistics().bytes_in_use - before, out.payloads()[1].size);
  EXPECT_EQ(round_trip(object).member.back(), 2.5);
  EXPECT_FALSE(detail::type_info_of<std::vector<SavesTemporary>>().fills_in_place);
}

TEST(Payloads, MemoryWithAnotherOwnerIsCopiedOnRequest) {
  const auto pointer = std::make_shared<Large>(large);
  const Tensor tensor = Tensor::from(large);
  const auto check = [&](bool expected) {
    EXPECT_THAT(borrows(pointer, pointer->data(), Arrays::borrowed_unshared),
                ElementsAre(expected));
    EXPECT_THAT(borrows(tensor, tensor.view().data(), Arrays::borrowed_unshared),
                ElementsAre(expected));
  };
  check(true);
  const std::pair other_owners(pointer, tensor);
  check(false);
}

TEST(Payloads, FillHolesInTheDecodedObject) {
  using Object = std::map<std::string, std::pair<Large, Tensor>>;
  const std::string long_key(40'000, 'k');
  const Object object{{long_key, {large, Tensor::from(large)}}};
  ASSERT_TRUE(detail::type_info_of<Object>().fills_in_place);
  detail::ObjectWriter out;
  out.put_object(object);
  std::vector holes(out.payloads().begin(), out.payloads().end());
  ASSERT_EQ(holes.size(), 2U);
  for (auto& hole : holes) hole.data = nullptr;

  Object copy;
  detail::ObjectReader("test", out.stream(), holes).get_object(copy);
  EXPECT_EQ(static_cast<void*>(holes[0].data), copy.at(long_key).first.data());
  EXPECT_EQ(holes[1].data, copy.at(long_key).second.view().data());
}

TEST(Payloads, AListThatDoesNotFitTheStreamIsRejected) {
  detail::ObjectWriter out;
  out.put_object(large);
  const auto decode_with = [&](detail::Payload payload) {
    Large copy;
    detail::ObjectReader("test", out.stream(), {&payload, 1}).get_object(copy);
  };
  const detail::Payload good = out.payloads()[0];
  EXPECT_THAT([&] { decode_with({99, good.size, good.data}); }, throws<DecodeError>("malformed"));
  EXPECT_THAT([&] { decode_with({good.offset, good.size + 8}); }, throws<DecodeError>("not match"));
}

}  // namespace
