#include "rpc/references/weights.hpp"

#include <algorithm>
#include <cassert>

namespace cohort::detail::rpc {

// A small share, because one holder sends many copies far more often than a copy is passed on.
std::uint64_t HolderWeight::share(int recipients) const noexcept {
  return weight_ / std::max<std::uint64_t>(4096, 2 * static_cast<std::uint64_t>(recipients));
}

std::uint64_t HolderWeight::lend(int recipients) noexcept {
  const std::uint64_t each = share(recipients);
  weight_ -= each * recipients;
  return each;
}

Release HolderWeight::refill(std::uint64_t value, std::uint64_t new_account) noexcept {
  const Release release{value, account_, weight_, new_account};
  account_ = new_account;
  weight_ = full_weight - 1;
  return release;
}

bool WeightTable::return_weight(const Release& release) {
  credit(release.account, release.weight);
  if (release.successor != 0) credit(release.successor, 1);
  return open_.empty();
}

void WeightTable::credit(std::uint64_t account, std::uint64_t weight) {
  auto found = std::ranges::find(open_, account, &Account::id);
  if (found == open_.end()) found = open_.insert(found, {account, full_weight});
  assert(weight <= found->outstanding);
  found->outstanding -= weight;
  if (found->outstanding == 0) open_.erase(found);
}

}  // namespace cohort::detail::rpc
