#pragma once

// A recursive type that passes through most codecs, for properties and fuzzing.

#include <cstdint>
#include <random>

#include <cohort/serial/serial.hpp>

namespace samples {

struct Point {
  float x, y;
  bool operator==(const Point&) const = default;
};

struct Flags {
  std::uint8_t level : 3;
  bool active;
  double weight;
  bool operator==(const Flags&) const = default;
};

class Label {
 public:
  Label() = default;
  explicit Label(std::string text) : text_(std::move(text)) {}
  bool operator==(const Label&) const = default;

  template <class Archive>
  void serialize(Archive& archive, std::uint32_t /*version*/) {
    archive(text_);
  }

 private:
  std::string text_;
};

/// With `std::string` for `Text`, no user code runs, so large arrays are filled in place.
template <class Text>
struct Tree {
  std::variant<std::monostate, std::int64_t, Text, Flags, std::vector<Point>> value;
  std::map<std::string, std::vector<std::int32_t>> table;
  std::optional<std::tuple<std::vector<bool>, std::set<std::int16_t>, std::list<Text>>> extra;
  std::vector<Tree> children;
  bool operator==(const Tree&) const = default;
};

/// Mostly short arrays, and now and then one of up to `longest` elements.
template <class Text>
Tree<Text> random_tree(std::mt19937_64& random, std::size_t longest, int depth = 3) {
  const auto length = [&] { return random() % (random() % 4 == 0 ? longest + 1 : 4); };
  const auto text = [&] { return std::string(length(), static_cast<char>('a' + random() % 26)); };
  Tree<Text> tree;
  switch (random() % 5) {
    case 0: tree.value = static_cast<std::int64_t>(random()); break;
    case 1: tree.value = Text(text()); break;
    case 2: tree.value = Flags{5, random() % 2 == 0, static_cast<double>(random())}; break;
    case 3: tree.value = std::vector<Point>(length(), {static_cast<float>(random()), 1}); break;
    default: break;
  }
  for (auto left = random() % 3; left > 0; --left) {
    auto& numbers = tree.table[text()];
    numbers.resize(length());
    auto next = static_cast<std::uint32_t>(random());
    for (auto& number : numbers) number = static_cast<std::int32_t>(next++);
  }
  if (random() % 3 == 0) {
    auto& [bits, numbers, texts] = tree.extra.emplace();
    for (auto left = random() % 20; left > 0; --left) bits.push_back(random() % 2 == 0);
    for (auto left = random() % 4; left > 0; --left) numbers.insert(random() % 1000);
    for (auto left = random() % 3; left > 0; --left) texts.emplace_back(text());
  }
  for (auto left = depth > 0 ? random() % 3 : 0; left > 0; --left) {
    tree.children.push_back(random_tree<Text>(random, longest, depth - 1));
  }
  return tree;
}

}  // namespace samples
