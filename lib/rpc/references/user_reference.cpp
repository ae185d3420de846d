#include "rpc/references/user_reference.hpp"

#include "core/error/report.hpp"
#include "rpc/references/references.hpp"

namespace cohort::detail::rpc {

UserReference::UserReference(std::shared_ptr<References> references, const ReferenceRecord& record,
                             std::shared_ptr<Value> value) noexcept
    : references_(std::move(references)),
      value_(std::move(value)),
      agent_(record.agent),
      id_(record.value),
      owner_(static_cast<int>(record.owner)),
      weight_(record.account, record.weight) {
  if (references_) ++references_->counters.live_references;
}

UserReference::~UserReference() {
  if (!references_) return;
  references_->lifetimes().send(owner_, {id_, weight_.account(), weight_.weight()});
  --references_->counters.live_references;
}

bool UserReference::is_owner() const noexcept {
  return references_ && references_->rank() == owner_;
}

// A rank outside the agent cannot open a new account, so in the end it passes on references that
// have no weight.
ReferenceRecord UserReference::lend(int recipients) {
  const std::lock_guard lock(mutex_);
  if (references_ && !weight_.can_lend(recipients)) {
    references_->lifetimes().send(owner_, weight_.refill(id_, references_->new_id()));
    ++references_->counters.weight_refills;
  }
  return {agent_, id_, weight_.account(), weight_.lend(recipients), owner_};
}

enum ReferenceForm : std::uint8_t { empty_form, unresolved_form, resolved_form, form_count };

}  // namespace cohort::detail::rpc

namespace cohort::detail {

using namespace rpc;

const std::shared_ptr<UserReference>& Reference::user_reference(const char* operation) const {
  if (!user_reference_) {
    fail<StateError>("{}: the reference is empty: it was default-constructed or moved from",
                     operation);
  }
  return user_reference_;
}

int Reference::owner() const { return user_reference("owner")->owner(); }
bool Reference::is_owner() const { return user_reference("is_owner")->is_owner(); }
std::uint64_t Reference::id() const { return user_reference("id")->id(); }

bool Reference::refers_to_same(const Reference& other) const noexcept {
  if (!user_reference_ || !other.user_reference_) return user_reference_ == other.user_reference_;
  return user_reference_->id() == other.user_reference_->id() &&
         user_reference_->agent() == other.user_reference_->agent();
}

// The `ValueInfo` travels with the reference, so that even the recipient's first read is one-sided.
void Codec<Reference>::encode(ObjectWriter& out, const Reference& reference) {
  if (!reference.valid()) return out.write_number(empty_form);
  const Value& value = reference.user_reference_->value();
  const bool resolved = value.exists();
  out.write_number(resolved ? resolved_form : unresolved_form);
  out.put_reference(*reference.user_reference_);
  if (resolved) out.put(value.info());
}

void Codec<Reference>::decode(ObjectReader& in, Reference& reference) {
  reference = {};
  const std::size_t form = in.read_choice(form_count, "the form of a remote reference");
  if (form == empty_form) return;
  const std::size_t index = in.read_reference();
  auto user_reference = std::static_pointer_cast<UserReference>(in.references().referent(index));
  // Null in a process that has never had an agent.
  if (!user_reference) user_reference = References::claim(in.references().record(index));
  if (form == resolved_form) {
    const auto info = in.take<ValueInfo>();
    if (!user_reference->is_owner()) user_reference->value().resolve(info);
  }
  reference.user_reference_ = std::move(user_reference);
}

}  // namespace cohort::detail
