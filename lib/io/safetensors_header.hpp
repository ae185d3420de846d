#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/io/safetensors.hpp>

namespace cohort::detail::io {

/// The JSON part of a safetensors file.
struct SafetensorsHeader {
  /// The limit of the format's reference implementation.
  static constexpr std::uint64_t max_bytes = 100'000'000;

  struct Entry {
    std::string name;
    DType dtype = DType::float32;
    Shape shape;
    /// Bytes from the start of the data.
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  std::vector<Entry> entries;
  SafetensorsMetadata metadata;

  /// Indices of the entries in the order of their data.
  std::vector<std::size_t> data_order() const;
};

/// Lays the tensors out, widest dtype first so that all are aligned, keeping their order in
/// `entries`. Throws `ArgumentError` for what the format cannot hold.
SafetensorsHeader plan_header(const NamedTensors& tensors, const SafetensorsMetadata& metadata);

/// The header as JSON, padded to a multiple of 8 bytes.
std::string format_header(const SafetensorsHeader& header);

/// Parses a header and checks that its tensors tile exactly `data_bytes` of data. Throws `IoError`
/// with the cause alone.
SafetensorsHeader parse_header(std::string_view text, std::uint64_t data_bytes);

}  // namespace cohort::detail::io
