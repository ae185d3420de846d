#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/error/namespaces.hpp"

// Weighted reference counting, with no messages of its own. docs/references.md has the argument.

namespace cohort::detail::rpc {

/// What every account starts with. The owner knows this without being told.
inline constexpr std::uint64_t full_weight = std::uint64_t{1} << 62;

/// Weight on its way back to a value's owner.
struct Release {
  std::uint64_t value = 0;
  std::uint64_t account = 0;
  std::uint64_t weight = 0;
  std::uint64_t successor = 0;  ///< Unless 0, a new account. One unit of it comes back too.
};

/// A holder's weight, all of one account.
class HolderWeight {
 public:
  HolderWeight(std::uint64_t account, std::uint64_t weight) noexcept
      : account_(account), weight_(weight) {}

  std::uint64_t account() const noexcept { return account_; }
  std::uint64_t weight() const noexcept { return weight_; }

  bool can_lend(int recipients) const noexcept { return share(recipients) > 0; }

  /// Returns one recipient's share, and subtracts it once for each recipient. At least half of the
  /// weight remains.
  std::uint64_t lend(int recipients) noexcept;

  /// Replaces the remaining weight with a new account. The caller must send the result to the
  /// owner.
  Release refill(std::uint64_t value, std::uint64_t new_account) noexcept;

 private:
  std::uint64_t share(int recipients) const noexcept;

  std::uint64_t account_;
  std::uint64_t weight_;
};

/// The weight of one value that has yet to return to its owner, by account.
class WeightTable {
 public:
  /// Takes releases in any order, and returns true for the last that there will be.
  bool return_weight(const Release& release);

 private:
  struct Account {
    std::uint64_t id;
    std::uint64_t outstanding;
  };

  void credit(std::uint64_t account, std::uint64_t weight);

  std::vector<Account> open_;
};

}  // namespace cohort::detail::rpc
