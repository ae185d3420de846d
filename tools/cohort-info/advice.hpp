#pragma once

#include "cohort-info/findings.hpp"

namespace cohort::info {

/// How a rank's cores relate to those of the other ranks on its machine.
enum class Binding : std::uint8_t { exclusive, overlapping, oversubscribed };

/// One for each rank.
std::vector<Binding> find_bindings(const Findings& findings);

struct Advice {
  std::string topic;  ///< A fixed word, for scripts.
  std::string text;
};

/// At most one piece for each topic, however many ranks it concerns.
std::vector<Advice> advise(const Findings& findings);

}  // namespace cohort::info
