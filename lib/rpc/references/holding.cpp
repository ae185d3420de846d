#include "rpc/references/holding.hpp"

#include "core/error/report.hpp"
#include "rpc/references/references.hpp"

namespace cohort::detail {

Holding::Holding(std::shared_ptr<References> references, const ReferenceRecord& record,
                 std::shared_ptr<Value> value) noexcept
    : references_(std::move(references)),
      value_(std::move(value)),
      agent_(record.agent),
      id_(record.value),
      owner_(static_cast<int>(record.owner)),
      purse_(record.account, record.weight) {
  if (references_) ++references_->tally.live_references;
}

Holding::~Holding() {
  if (!references_) return;
  references_->lifetimes().send(owner_, {id_, purse_.account(), purse_.weight()});
  --references_->tally.live_references;
}

bool Holding::is_owner() const noexcept { return references_ && references_->rank() == owner_; }

// A holder outside the agent cannot refill, and in the end passes on references that have no
// weight.
ReferenceRecord Holding::lend(int recipients) {
  const std::lock_guard lock(mutex_);
  if (references_ && !purse_.can_lend(recipients)) {
    references_->lifetimes().send(owner_, purse_.refill(id_, references_->new_id()));
    ++references_->tally.weight_refills;
  }
  return {agent_, id_, purse_.account(), purse_.lend(recipients), owner_};
}

const std::shared_ptr<Holding>& Reference::holding(const char* operation) const {
  if (!holding_) {
    fail<StateError>("{}: the reference is empty: it was default-constructed or moved from",
                     operation);
  }
  return holding_;
}

int Reference::owner() const { return holding("owner")->owner(); }
bool Reference::is_owner() const { return holding("is_owner")->is_owner(); }
std::uint64_t Reference::id() const { return holding("id")->id(); }

bool Reference::refers_to_same(const Reference& other) const noexcept {
  if (!holding_ || !other.holding_) return holding_ == other.holding_;
  return holding_->id() == other.holding_->id() && holding_->agent() == other.holding_->agent();
}

namespace {

enum Form : std::uint8_t { empty_form, bare_form, placed_form, form_count };

}  // namespace

// The placement rides along, so that the recipient's first read is one-sided too.
void Codec<Reference>::encode(serial::Encoder& out, const Reference& reference) {
  if (!reference.valid()) return out.write_number(empty_form);
  const Value& value = reference.holding_->value();
  const bool placed = value.exists();
  out.write_number(placed ? placed_form : bare_form);
  out.put_reference(*reference.holding_);
  if (placed) out.put(value.placement());
}

void Codec<Reference>::decode(serial::Decoder& in, Reference& reference) {
  reference = {};
  const std::size_t form = in.read_choice(form_count, "the form of a remote reference");
  if (form == empty_form) return;
  const std::size_t index = in.read_reference();
  auto holding = std::static_pointer_cast<Holding>(in.references().referent(index));
  // Null in a process that has never had an agent.
  if (!holding) holding = References::claim(in.references().record(index));
  if (form == placed_form) {
    const auto placement = in.take<ValueInfo>();
    if (!holding->is_owner()) holding->value().settle(placement);
  }
  reference.holding_ = std::move(holding);
}

}  // namespace cohort::detail
