#pragma once

#include <exception>
#include <functional>
#include <string>

#include <cohort/core/device.hpp>

#include "comm/base/backend.hpp"
#include "comm/engine/channel.hpp"
#include "core/os/hash.hpp"

namespace cohort::detail::comm {

/// An operation's public name, hashed at compile time.
struct Name {
  consteval Name(const char* name) : text(name), hash(hash_of(name)) {}

  const char* text;
  std::uint64_t hash;
};

/// Throws, on every rank, the error that explains why a check did not pass. A description's first
/// line is the call; any further lines are a list, of which the first difference is shown.
Task throw_check_failure(Channel& channel, Name name, const CheckRecord& outcome,
                         std::uint64_t signature, std::string description,
                         std::exception_ptr failure);

/// What moves a group's data on GPUs: see `GpuRoutes`.
Transport& gpu_transport(Channel& channel);

/// The check at the start of every collective: all ranks have come, with matching arguments, and
/// none has failed. Until it passes, nothing may be written to the caller's memory.
class CollectiveCheck {
 public:
  /// `terms` are the values that all ranks must pass alike.
  template <class... Terms>
  CollectiveCheck(Channel& channel, Name name, const Terms&... terms) noexcept
      : channel_(channel), name_(name) {
    record.signature = hash_of(name.hash, terms...) & ~CheckRecord::shape_bits;
  }

  /// Adds a value that all ranks must have alike.
  template <class Term>
  void add_term(const Term& term) noexcept {
    const ShapeKey shape = record.shape();
    record.signature = hash_of(record.signature & ~CheckRecord::shape_bits, term);
    record.set_shape(shape);
  }

  /// Says where the data is, which the ranks must also agree on. The host is the default.
  void place_on(Device device) noexcept {
    if (device == Device::cpu) return;
    on_gpu_ = true;
    add_term(device);
  }

  /// Whether a payload of `bytes` can travel with the check. None can from a GPU.
  bool can_carry(std::size_t bytes, std::size_t InlineLimits::*limit) const noexcept {
    return !on_gpu_ && bytes <= channel_.backend().inline_limits().*limit;
  }

  /// What moves the data, once the check has passed.
  Transport& transport() const { return on_gpu_ ? gpu_transport(channel_) : channel_.backend(); }

  /// Runs this rank's validation and set-up, keeping any exception for `compare` to report.
  template <class Body>
  void prepare(Body&& body) noexcept {
    try {
      if (!failure_) body();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  /// Sends `input` along with the check if it is small, and returns whether it did. The reduction
  /// over all ranks is then in `result`, unless that is null, as soon as the check has passed.
  bool offer_reduction(const Reduction& reduction, Bytes input, std::byte* result) noexcept {
    const bool is_inline = can_carry(input.size(), &InlineLimits::reduced) &&
                           reduction.accumulator() == reduction.dtype;
    if (is_inline) inline_payload = {input, &reduction, result};
    return is_inline;
  }

  /// Await the result at once. `describe()` gives the terms in words, and is called only if
  /// something is wrong.
  template <class Describe>
  auto compare(Describe describe) {
    const std::uint64_t signature = record.signature;
    record.failed = failure_ != nullptr;
    if (record.failed) inline_payload = {};
    return TaskChain(
        on_gpu_ ? compare_for_gpus() : channel_.backend().exchange_records(record, inline_payload),
        [this, signature, describe] {
          return record.passed() ? Task() : fail_on_all_ranks(signature, describe);
        });
  }

  CheckRecord record;
  InlinePayload inline_payload;

 private:
  /// Also compares the ranks' communicators, and connects them if need be: see `GpuRoutes`.
  Task compare_for_gpus();

  template <class Describe>
  Task fail_on_all_ranks(std::uint64_t signature, Describe describe) {
    const std::string terms = (on_gpu_ ? "on a GPU: " : "") + std::string(describe());
    Task explanation = throw_check_failure(channel_, name_, record, signature, terms, failure_);
    co_await explanation;
  }

  Channel& channel_;
  Name name_;
  std::exception_ptr failure_;
  bool on_gpu_ = false;
};

/// Throws `ArgumentError` unless `rank` is in the group. `role` is "root" or the like.
void check_rank(const Channel& channel, Name name, const char* role, int rank);

/// Gathers `bytes` bytes from each rank into `all`, which already holds this rank's. For use after
/// a check.
Task gather_equal_blocks(Channel& channel, void* all, std::size_t bytes);

/// A blocking, checked all-gather of one plain value a rank, for setting things up.
void exchange_bytes(Channel& channel, Name name, Bytes mine, void* all);

template <class T>
std::vector<T> exchange_values(Channel& channel, Name name, const T& mine) {
  std::vector<T> all(channel.size());
  exchange_bytes(channel, name, bytes_of(mine), all.data());
  return all;
}

/// A blocking check with no data: all ranks give the same description, and `validate` throws on
/// none.
void check_together(Channel& channel, Name name, const std::string& description,
                    const std::function<void()>& validate = {});

}  // namespace cohort::detail::comm
