// A libFuzzer target: see scripts/fuzz.sh. Any bytes must give an object or a DecodeError, and an
// object must survive a second round trip.

#include <cstdlib>

#include <cohort/tensor/serial.hpp>

#include "serial/samples.hpp"

namespace {

using namespace cohort;

struct Graph {
  std::vector<std::shared_ptr<Graph>> edges;
  std::weak_ptr<Graph> parent;
  std::shared_ptr<std::string> name;
  std::unique_ptr<Graph> owned;
};

using Rest = std::tuple<std::forward_list<Tensor>, std::bitset<9>, std::multimap<char, bool>,
                        std::stack<std::u16string>, std::array<std::optional<Shape>, 2>>;

template <class T>
void decode_any(std::span<const std::byte> bytes, std::span<detail::Payload> payloads) {
  T object;
  try {
    detail::ObjectReader("fuzz", bytes, payloads).get_object(object);
  } catch (const DecodeError&) {
    return;
  }
  const std::vector<std::byte> again = serial::encode(object);
  if (serial::encode(serial::decode<T>(again)) != again) std::abort();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 3) return 0;
  // The first three bytes choose the type, and an end of the input to serve as a payload.
  auto stream = std::as_bytes(std::span(data, size)).subspan(3);
  const auto tail = stream.last(std::min<std::size_t>(data[2], stream.size()));
  stream = stream.first(stream.size() - tail.size());
  detail::Payload payload{data[1], tail.size(), const_cast<std::byte*>(tail.data())};
  const std::span payloads(&payload, tail.empty() ? 0 : 1);
  switch (data[0] % 3) {
    case 0: decode_any<samples::Tree<samples::Label>>(stream, payloads); break;
    case 1: decode_any<Graph>(stream, payloads); break;
    default: decode_any<Rest>(stream, payloads); break;
  }
  return 0;
}
