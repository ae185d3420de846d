// Derived classes whose functions may be a base's. Those that must not compile are in refusals.cpp.

#include <cereal/types/base_class.hpp>

#include "serial/round_trip.hpp"

namespace {

using namespace cohort;

template <class T>
void expect_inherits() {
  // Some versions of Clang show whose a private function is, and then it is a compile error.
  if constexpr (detail::Codec<T>::origin != detail::FunctionOrigin::inherited) {
    EXPECT_THAT([] { serial::encode(T()); }, throws<ArgumentError>("seems to inherit"))
        << serial::type_name<T>();
  }
}

template <class T>
void expect_charge_arrives() {
  T object;
  object.id = 1;
  object.charge = 2;
  const T copy = round_trip(object);
  EXPECT_EQ(std::pair(copy.id, copy.charge), std::pair(1, 2)) << serial::type_name<T>();
}

/// It has four bytes of tail padding.
struct Fields {
  double mass = 0;
  int id = 0;
};

template <class Base>
struct Charged : Base {
  int charge = 0;
};

template <class Base>
struct Renamed : Base {};

struct Member : Fields {
  void serialize(auto& archive) { archive(mass, id); }
};

struct Free : Fields {};
void serialize(auto& archive, Free& object) { archive(object.mass, object.id); }

struct Private : Fields {
 private:
  friend class cereal::access;
  void serialize(auto& archive) { archive(mass, id); }
};

struct Overloaded : Fields {
  void serialize(serial::Encoder& out) { out(mass, id); }
  void serialize(serial::Decoder& in) { in(mass, id); }
};

struct Generic : Fields {};
void serialize(auto& archive, std::derived_from<Generic> auto& object) {
  archive(object.mass, object.id);
}

static_assert(sizeof(Charged<Member>) == sizeof(Member));

TEST(Inheritance, AClassThatAddsNoFieldsUsesItsBasesFunction) {
  const auto check = []<class... Ts>(Ts... objects) {
    ((objects.id = 7), ...);
    EXPECT_THAT(std::vector{round_trip(objects).id...}, testing::Each(7));
  };
  check(Renamed<Member>(), Renamed<Renamed<Free>>(), Renamed<Private>(), Renamed<Overloaded>(),
        Renamed<Generic>());
}

struct PrivateMiddle : Private {
  int charge = 0;

 private:
  friend class cereal::access;
  void serialize(auto& archive) { archive(cereal::base_class<Private>(this), charge); }
};

struct PrivateLast : PrivateMiddle {
  int spin = 0;
};

TEST(Inheritance, AFunctionThatTheCompilerCannotPlaceIsJudgedByWhatItPasses) {
  expect_inherits<Charged<Private>>();
  expect_inherits<Charged<Overloaded>>();
  expect_inherits<Charged<Generic>>();
  expect_inherits<Renamed<Charged<Private>>>();
  expect_inherits<PrivateLast>();
}

struct ListsTheBasesFields : Private {
  int charge = 0;

 private:
  friend class cereal::access;
  void serialize(auto& archive) { archive(mass, id, charge); }
};

struct FreeToo : Free {
  int charge = 0;
};
void serialize(auto& archive, FreeToo& object) {
  archive(cereal::base_class<Free>(&object), object.charge);
}

template <class Derived>
struct Mixin {
  void serialize(auto& archive) {
    auto& self = static_cast<Derived&>(*this);
    archive(self.id, self.charge);
  }
};

struct Mixed : Mixin<Mixed> {
  int id = 0;
  int charge = 0;
};

TEST(Inheritance, AFunctionOfTheClassItselfOrOfAMixinIsAccepted) {
  expect_charge_arrives<PrivateMiddle>();
  expect_charge_arrives<Renamed<PrivateMiddle>>();
  expect_charge_arrives<ListsTheBasesFields>();
  expect_charge_arrives<FreeToo>();
  expect_charge_arrives<Mixed>();
}

struct WithCache : Private {
  int cache = -1;

 private:
  friend class cereal::access;
  void serialize(auto& archive) { archive(cereal::base_class<Private>(this)); }
};

struct Tag {
  int tag = 0;
};

struct TaggedWithCache : Tag, Private {
  int cache = -1;

 private:
  friend class cereal::access;
  void serialize(auto& archive) { archive(static_cast<Private&>(*this)); }
};

TEST(Inheritance, APrivateFunctionThatPassesABaseMayLeaveOutItsOwnFields) {
  TaggedWithCache tagged;
  tagged.id = 7;
  EXPECT_EQ(round_trip(tagged).id, 7);
  expect_inherits<Charged<WithCache>>();
  WithCache object;
  object.id = object.cache = 7;
  EXPECT_EQ(round_trip(object).id, 7);
  EXPECT_EQ(round_trip(object).cache, -1);
}

struct Shape2d {
  virtual ~Shape2d() = default;
  void serialize(auto& archive) { archive(sides); }
  int sides = 0;
};

struct Circle : Shape2d {
  void serialize(auto& archive) { archive(static_cast<Shape2d&>(*this), radius); }
  int radius = 0;
};

struct Drawing {
  void serialize(auto& archive) { archive(*shape); }
  std::shared_ptr<Shape2d> shape = std::make_shared<Shape2d>();
};

TEST(Inheritance, AFunctionMayPassItsOwnBaseButNotAnotherObjects) {
  Circle circle;
  circle.sides = circle.radius = 3;
  EXPECT_EQ(round_trip(circle).sides + round_trip(circle).radius, 6);
  EXPECT_THAT([] { serial::encode(Drawing{std::make_shared<Circle>()}); },
              throws<ArgumentError>("a Circle would be cut down to its base Shape2d"));
}

}  // namespace
