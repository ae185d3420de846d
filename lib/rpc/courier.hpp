#pragma once

#include <functional>
#include <map>
#include <random>

#include <cohort/rpc/erasure.hpp>

#include "rpc/device_hook.hpp"
#include "rpc/offers.hpp"
#include "rpc/transport.hpp"

namespace cohort::detail::calls {

/// A message on its way out.
class Departure {
 public:
  Departure(int destination, const Source& value) noexcept
      : rank(destination), out(value.arrays), value_(value) {
    out.set_recipients(1);
  }

  /// Ends the stream with the value. `hook`, unless it is null, sees its tensors. Those of a reply
  /// may have been computed from the arguments of `call`, which is null for any other message.
  void write_value(TensorHook* hook, const Header* call = nullptr);

  int rank;
  Header header;
  ObjectWriter out;
  std::uint64_t offer = 0;  ///< Set by `Courier::send`, if there are large arrays.

 private:
  friend class Courier;

  const Source& value_;
};

/// A call or reply that has come in. Its references go back when it is destroyed. Its large arrays
/// are still with the sender, who must hear from `Courier::read` or `Courier::discard`.
struct Arrival {
  explicit Arrival(Message arrived);

  Message message;
  std::uint64_t offer = 0;
  std::vector<Payload> arrays;
  ReferenceTable references;
  DeviceHook tensors;
};

/// Takes encoded values from rank to rank: the stream as a message, the large arrays apart.
/// Thread-safe.
class Courier {
 public:
  /// Collective.
  Courier(Channel& channel, const Link& link);

  /// Returns false if the message was dropped, because the transport is sealed.
  bool send(Departure& departure);

  /// Runs `decode`, and fetches the large arrays: afterwards, straight into their places, if the
  /// value allows that. For those and for GPU tensors this waits, so call it on a fiber.
  template <class Decode>
  void read(Arrival& arrival, bool fills_in_place, Decode decode) {
    const auto run = [&] {
      ObjectReader in("call", arrival.message.body, arrival.arrays, arrival.message.source);
      in.set_references(arrival.references);
      in.set_tensor_hook(&arrival.tensors);
      decode(in);
    };
    arrival.offer == 0 ? run() : read_with_arrays(arrival, fills_in_place, run);
    arrival.tensors.finish_uploads();
  }

  /// Declines the large arrays, unless they have been fetched.
  void discard(Arrival& arrival);

  /// Moves everything on, and adds what has arrived to `messages`. Returns whether anything moved.
  bool poll(std::vector<Message>& messages, Effort effort);

  /// Acts on an `accept` or a `decline`.
  void settle_offer(const Message& message);

  bool idle() const noexcept { return transport_.idle() && offers_.idle(); }

  /// Whether a poll may move something, though no doorbell rings.
  bool needs_polls() const noexcept { return !idle() || transport_.may_have_mail() || scrambling_; }

  /// See `Engine::scramble`.
  void scramble(std::uint64_t seed, Clock::duration longest_delay);

  Transport& transport() noexcept { return transport_; }
  const Transport& transport() const noexcept { return transport_; }
  Offers& offers() noexcept { return offers_; }

 private:
  void read_with_arrays(Arrival& arrival, bool fills_in_place, const std::function<void()>& decode);
  void fetch(Arrival& arrival);
  void delay(std::vector<Message>& messages);

  const Link link_;
  Transport transport_;
  Offers offers_;
  std::uint64_t tag_count_ = 0;
  std::atomic<std::uint64_t> fetches_ = 0;

  std::atomic<bool> scrambling_ = false;
  std::mutex delay_mutex_;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): `scramble` seeds it.
  Clock::duration longest_delay_{};
  std::multimap<Clock::time_point, Message> delayed_;
};

}  // namespace cohort::detail::calls
