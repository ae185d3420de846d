#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/error/namespaces.hpp"

// A message is a header, then a list of its large arrays if it has any, then its stream:
//
//     Header, [rendezvous id, (offset, size)...], [name], [context], [reference], value, references
//
// The function's name and the reference are in a call whose result the callee keeps.

namespace cohort::detail::rpc {

enum class MessageKind : std::uint8_t {
  call,
  post,    ///< A one-way call, which has no reply.
  result,  ///< A reply with the result. The next three are replies with an error's text.
  threw,
  undefined,
  mismatched,
  /// Asks for a message's large arrays, and gives the MPI tag. This kind and those after it are
  /// control messages, which hold no encoded value.
  clear_to_send,
  decline,
  aborted,  ///< The sender's agent has been destroyed, and will answer nothing.
  probe,    ///< Asks for a `RankStatus`.
  status,   ///< Its `idle` is in `id`, `in_shutdown` in `function`, and `obstacle` in the body.
  stall,    ///< A `Stall`. The body is `id` ranks, and then the cause.
};

/// Whether it belongs to stall detection, and so gives its receiver no work.
constexpr bool is_liveness(MessageKind kind) noexcept { return kind >= MessageKind::probe; }

struct Header {
  MessageKind kind = MessageKind::call;
  bool awaited : 1 = false;  ///< The caller is blocked, so neither call nor reply joins a batch.
  bool nested : 1 = false;   ///< Made by a handler, a continuation or Cohort itself.
  bool has_context : 1 = false;
  bool keeps_result : 1 = false;
  bool records : 1 = false;  ///< As `OpenCall::records`.
  bool has_gpu_tensors : 1 = false;
  /// Some tensor has lost its autograd history, because the call is in no context.
  bool drops_history : 1 = false;
  std::uint8_t unused_bits : 1 = 0;
  std::uint16_t unused = 0;
  std::uint32_t arrays = 0;
  std::uint64_t id = 0;        ///< Of the call, or of the rendezvous.
  std::uint64_t function = 0;  ///< A hash of its name, or the tag in `clear_to_send`.
  std::uint64_t signature = 0;
};

static_assert(sizeof(Header) == 32, "a small call should fit in one cache line");

/// A message that has arrived.
struct Message {
  Header header;
  int source = -1;
  std::span<const std::byte> body;
  std::shared_ptr<const std::byte[]> memory;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace cohort::detail::rpc
