#pragma once

#include <memory>
#include <mutex>

#include <cohort/serial/references.hpp>

#include "rpc/references/value.hpp"
#include "rpc/references/weights.hpp"

namespace cohort::detail::rpc {

class References;

/// What the copies of one `RRef` share: some of the value's weight, and what is known of the value.
/// Each reference that arrives in a message gets a `UserReference` of its own. Thread-safe.
class UserReference final : public Referent {
 public:
  /// `references` is null if this process is not part of the record's agent, or no longer.
  UserReference(std::shared_ptr<References> references, const ReferenceRecord& record,
                std::shared_ptr<Value> value) noexcept;
  UserReference(const UserReference&) = delete;
  UserReference& operator=(const UserReference&) = delete;
  ~UserReference() override;

  ReferenceRecord lend(int recipients) override;

  std::uint64_t agent() const noexcept { return agent_; }
  std::uint64_t id() const noexcept { return id_; }
  int owner() const noexcept { return owner_; }
  bool is_owner() const noexcept;
  Value& value() const noexcept { return *value_; }
  const std::shared_ptr<Value>& shared_value() const noexcept { return value_; }

  /// Null if this process has no part in the agent.
  References* references() const noexcept { return references_.get(); }

 private:
  const std::shared_ptr<References> references_;
  const std::shared_ptr<Value> value_;
  const std::uint64_t agent_;
  const std::uint64_t id_;
  const int owner_;
  std::mutex mutex_;
  HolderWeight weight_;
};

}  // namespace cohort::detail::rpc
