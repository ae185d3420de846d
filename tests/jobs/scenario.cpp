#include "jobs/scenario.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include <fmt/core.h>

namespace cohort::test {
namespace {

std::map<std::string, int (*)()>& scenarios() {
  static std::map<std::string, int (*)()> all;
  return all;
}

}  // namespace

bool add_scenario(const char* name, int (*main)()) {
  return scenarios().emplace(name, main).second;
}

void say(std::string_view line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void fail_check(const char* condition, const char* file, int line) {
  say(fmt::format("CHECK FAILED at {}:{}: {}", file, line, condition));
  std::_Exit(99);
}

void hang() {
  while (true) pause();
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void check_all_reduce(const Group& group) {
  std::vector<int> values(100'000, group.rank() + 1);
  all_reduce(group, values);
  CHECK(std::ranges::count(values, group.size() * (group.size() + 1) / 2) == std::ssize(values));
}

}  // namespace cohort::test

int main(int argc, char** argv) {
  const auto& all = cohort::test::scenarios();
  if (argc == 2 && all.contains(argv[1])) return all.at(argv[1])();
  fmt::print(stderr, "Usage: job SCENARIO\n");
  for (const auto& entry : all) fmt::print(stderr, "  {}\n", entry.first);
  return 2;
}
