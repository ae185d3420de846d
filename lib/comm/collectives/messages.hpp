#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string_view>

#include <cohort/core/view.hpp>

#include "comm/engine/collective_check.hpp"

// The protocol behind sends and receives. A small message is eager: it goes whole. A large one goes
// by rendezvous: the receiver checks the request to send and answers it, and only then does MPI see
// either rank's array. A message has a head, which the receiver gets first, and may have a body,
// which always goes by rendezvous. A small array is all head, and a large one all body.
//
// Run these in tasks that have a `Peer`: see `Channel::run` and `AsyncOperation`. There, any
// exception but an `MpiError` concerns the one operation alone.

namespace cohort::detail::comm {

/// What a message holds. Sender and receiver must say the same.
struct Contents {
  DType dtype = DType::uint8;  ///< This and `count` describe an array.
  std::int64_t count = 0;
  std::uint64_t fingerprint = 0;  ///< This and `type_name` describe an object.
  std::string_view type_name{};
  const Shape* shape = nullptr;  ///< Of an array with several dimensions.
};

/// `array` must outlive the result.
inline Contents contents_of(const Layout& array) noexcept {
  return {.dtype = array.dtype(),
          .count = array.numel(),
          .shape = array.ndim() > 1 ? &array.shape() : nullptr};
}

struct Outgoing {
  Contents contents{};
  Bytes head{};  ///< Of any size. It is all that the receiver needs to place `body`.
  IoVec body{};
  std::exception_ptr failure{};  ///< Thrown here, once the receiver has been sent a `RemoteError`.
  /// If set, the body is on a GPU, and this delivers it for the request with that id.
  std::function<Task(std::uint64_t id)> from_gpu{};
};

struct Incoming {
  Contents contents{};
  /// Takes the head, which stays valid as long as this object, and returns where the body goes, in
  /// pieces of the sender's sizes. If it throws, a sender with a body gets a `RemoteError`.
  std::function<IoVec(Bytes head)> accept{};
  std::exception_ptr failure{};  ///< Thrown in place of calling `accept`, whatever has come.
  int source = -1;               ///< Set to the sender's rank.
  std::shared_ptr<const void> head_memory{};
  /// If set, this receives any body, which goes to a GPU.
  std::function<Task(const MatchedMessage& request)> to_gpu{};
};

Task send_message(Channel& channel, Name name, int destination, int tag, const Outgoing& message);

/// Waits for the answer to a request to send, and throws unless it is a clear to send.
Task await_clear_to_send(Channel& channel, Name name, int destination, std::uint64_t id,
                         MatchedMessage& answer);

/// `source` may be `any_source`.
Task receive_message(Channel& channel, Name name, int source, int tag, Incoming& message);

}  // namespace cohort::detail::comm
