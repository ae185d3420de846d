// Gathers and broadcasts objects of different kinds and sizes. Run on 3 ranks.

#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

#include <cohort/comm/comm.hpp>

using Item = std::variant<std::string, int, std::map<int, int>>;

std::string show(const std::vector<Item>& items) {
  std::ostringstream out;
  out << '[';
  for (const Item& item : items) {
    if (&item != &items.front()) out << ", ";
    if (const auto* word = std::get_if<std::string>(&item)) out << *word;
    if (const auto* number = std::get_if<int>(&item)) out << *number;
    if (const auto* table = std::get_if<std::map<int, int>>(&item)) {
      for (const auto& [key, value] : *table) out << '{' << key << ": " << value << '}';
    }
  }
  out << ']';
  return out.str();
}

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](cohort::Group world) {
    const std::vector<Item> items{"foo", 12, std::map<int, int>{{1, 2}}};
    const Item& mine = items.at(world.rank());

    const std::vector<Item> everywhere = cohort::all_gather_object(world, mine);
    const std::vector<Item> at_root = cohort::gather_object(world, mine, /*root=*/0);

    std::vector<Item> list = world.rank() == 0 ? items : std::vector<Item>{"ignored"};
    cohort::broadcast_object_list(world, list, /*root=*/0);

    Item last = mine;
    cohort::broadcast_object(world, last, /*root=*/2);

    std::cout << "rank " + std::to_string(world.rank()) + ": all_gather " + show(everywhere) +
                     " gather " + show(at_root) + " broadcast_list " + show(list) + " broadcast " +
                     show({last}) + "\n";
  });
}
