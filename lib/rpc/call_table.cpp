#include "rpc/call_table.hpp"

#include "core/trace/history.hpp"

namespace cohort::detail::rpc {
namespace {

/// Cheaper than an atomic addition, where one thread writes at a time. It wraps.
template <class T>
void add(std::atomic<T>& counter, std::type_identity_t<T> amount) noexcept {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_release);
}

constexpr std::size_t minus_one = -std::size_t{1};

std::uint32_t index_of(std::uint64_t id) { return static_cast<std::uint32_t>(id); }

}  // namespace

void CallTable::Slot::end_span(trace::Event::Outcome outcome) noexcept {
  if (!ticket) return;
  trace::call_history.finish(*std::exchange(ticket, std::nullopt), outcome);
  span.end(outcome);
}

CallTable::CallTable(int ranks, const rpc::AgentOptions& options, std::uint64_t flows)
    : max_calls_(options.max_pending_calls),
      max_bytes_(options.max_pending_bytes),
      flows_(flows),
      loads_(2 * static_cast<std::size_t>(ranks)) {}

std::uint64_t CallTable::open(OpenCall call, std::uint64_t function, std::string_view name,
                              trace::Span span) {
  const std::lock_guard lock(mutex_);
  const std::string*& known_name = names_.try_emplace(function).first->second;
  if (known_name == nullptr) known_name = &trace::lasting(name);
  call.name = known_name;
  if (free_.empty()) {
    slots_.emplace_back();
    free_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
  Slot& slot = slots_[free_.back()];
  add(opened_, 1);
  slot.id = (opened_ << 33) | (std::uint64_t{1} << 32) | free_.back();
  free_.pop_back();
  add(size_, 1);
  if (call.charge > 0) {
    add(loads_[window_of(call)].calls, 1);
    add(loads_[window_of(call)].bytes, call.charge);
  }
  const auto check = std::min(call.deadline, call.warn_at);
  if (check < next_check_.load(std::memory_order_relaxed)) next_check_ = check;
  slot.ticket = trace::call_history.begin(trace::SpanKind::call, call.name->c_str(), call.callee);
  if (span) [[unlikely]] {
    span.describe([&](trace::Details& details) { details.flow = flow_of(flows_, slot.id); });
    slot.span = std::move(span);
  }
  slot.call = std::move(call);
  return slot.id;
}

inline void CallTable::remove_load(OpenCall& call) noexcept {
  if (call.charge == 0) return;
  add(loads_[window_of(call)].calls, minus_one);
  add(loads_[window_of(call)].bytes, -std::exchange(call.charge, 0));
}

void CallTable::note_answer(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (Slot& slot = slots_[index_of(id)]; slot.id == id) remove_load(slot.call);
}

void CallTable::note_resumed_reply(int callee) {
  const std::lock_guard lock(mutex_);
  resumed_at_[callee] = Clock::now();
}

OpenCall CallTable::vacate(Slot& slot, trace::Event::Outcome outcome) {
  slot.end_span(outcome);
  free_.push_back(index_of(std::exchange(slot.id, 0)));
  add(size_, minus_one);
  remove_load(slot.call);
  return std::move(slot.call);
}

std::optional<OpenCall> CallTable::find(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  const Slot& slot = slots_[index_of(id)];
  if (slot.id != id) return {};
  return slot.call;
}

std::optional<OpenCall> CallTable::close(std::uint64_t id, trace::Event::Outcome outcome) {
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[index_of(id)];
  if (slot.id != id) return {};
  return vacate(slot, outcome);
}

std::vector<OpenCall> CallTable::close_all(std::optional<int> callee) {
  std::vector<OpenCall> closed;
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.id == 0 || (callee && slot.call.callee != *callee)) continue;
    closed.push_back(vacate(slot, trace::Event::Outcome::failed));
  }
  return closed;
}

// Deadlines are seldom reached, so a scan now and then beats keeping them sorted.
CallTable::Overdue CallTable::find_overdue() {
  Overdue overdue;
  if (size_ == 0) return overdue;
  const auto now = Clock::now();
  if (now < next_check_.load()) return overdue;
  const std::lock_guard lock(mutex_);
  auto next = Clock::time_point::max();
  for (Slot& slot : slots_) {
    OpenCall& call = slot.call;
    if (slot.id == 0 || !call.state) continue;
    if (call.deadline <= now && !call.has_own_timeout) {
      if (const auto resumed = resumed_at_.find(call.callee); resumed != resumed_at_.end()) {
        call.deadline = resumed->second + call.timeout;
      }
    }
    if (call.deadline <= now) {
      slot.end_span(trace::Event::Outcome::failed);
      overdue.expired.push_back(call);
      call.state.reset();
      continue;
    }
    if (call.warn_at <= now) {
      if (!overdue.slow) overdue.slow = call;
      call.warn_at = Clock::time_point::max();
    }
    next = std::min({next, call.deadline, call.warn_at});
  }
  next_check_ = next;
  return overdue;
}

}  // namespace cohort::detail::rpc
