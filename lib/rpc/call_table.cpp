#include "rpc/call_table.hpp"

#include <algorithm>
#include <cassert>

#include "core/trace/history.hpp"
#include "rpc/handler_thread.hpp"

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

CallTable::CallTable(int ranks, const rpc::AgentOptions& options, std::uint64_t flow_seed)
    : max_calls_(options.max_pending_calls),
      max_bytes_(options.max_pending_bytes),
      flow_seed_(flow_seed),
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
  if (call.is_punctual) begin_punctual_call();
  if (call.counted_bytes > 0) {
    add(loads_[load_index(call)].calls, 1);
    add(loads_[load_index(call)].bytes, call.counted_bytes);
  }
  const auto check = std::min(call.deadline, call.warn_at);
  if (check < next_check_.load(std::memory_order_relaxed)) next_check_ = check;
  slot.ticket = trace::call_history.begin(trace::SpanKind::call, call.name->c_str(), call.callee);
  if (span) [[unlikely]] {
    span.describe([&](trace::Details& details) { details.flow = flow_of(flow_seed_, slot.id); });
    slot.span = std::move(span);
  }
  slot.call = std::move(call);
  return slot.id;
}

inline void CallTable::release_credit(OpenCall& call) noexcept {
  if (call.counted_bytes == 0) return;
  assert(loads_[load_index(call)].bytes >= call.counted_bytes);
  add(loads_[load_index(call)].calls, minus_one);
  add(loads_[load_index(call)].bytes, -std::exchange(call.counted_bytes, 0));
}

void CallTable::release_credit(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (Slot& slot = slots_[index_of(id)]; slot.id == id) release_credit(slot.call);
}

void CallTable::note_resumed_reply(int callee) {
  const std::lock_guard lock(mutex_);
  resumed_at_[callee] = Clock::now();
}

OpenCall CallTable::free_slot(Slot& slot, trace::Event::Outcome outcome) {
  assert(slot.id != 0 && size_ > 0);
  slot.end_span(outcome);
  free_.push_back(index_of(std::exchange(slot.id, 0)));
  add(size_, minus_one);
  release_credit(slot.call);
  if (slot.call.is_punctual) end_punctual_call();
  return std::move(slot.call);
}

std::optional<OpenCall> CallTable::find(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  const Slot& slot = slots_[index_of(id)];
  return slot.id == id ? std::optional(slot.call) : std::nullopt;
}

std::optional<OpenCall> CallTable::close(std::uint64_t id, trace::Event::Outcome outcome) {
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[index_of(id)];
  if (slot.id != id) return {};
  return free_slot(slot, outcome);
}

std::vector<OpenCall> CallTable::close_all(std::optional<int> callee) {
  std::vector<OpenCall> closed;
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.id == 0 || (callee && slot.call.callee != *callee)) continue;
    closed.push_back(free_slot(slot, trace::Event::Outcome::failed));
  }
  return closed;
}

void CallTable::retire(std::uint64_t id) {
  OpenCall retired;  // Destroyed outside the lock.
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[index_of(id)];
  if (slot.id != id) return;
  assert(!slot.call.state);
  if (std::exchange(slot.call.is_punctual, false)) end_punctual_call();
  if (!slot.call.context) retired = free_slot(slot, trace::Event::Outcome::failed);
}

bool CallTable::has_deadline() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(slots_, [](const Slot& slot) {
    return slot.id != 0 && slot.call.state && slot.call.deadline != Clock::time_point::max();
  });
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
      release_credit(call);
      overdue.expired.emplace_back(slot.id, call);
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
