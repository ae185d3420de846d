#include <cohort/io/safetensors.hpp>

#include <bit>
#include <span>

#include "core/error/report.hpp"
#include "io/file.hpp"
#include "io/other_formats.hpp"
#include "io/safetensors_header.hpp"
#include "tensor/shape.hpp"

namespace cohort {
namespace {

using detail::fail;
using detail::io::SafetensorsHeader;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

/// Runs `body`, putting the operation and the path in front of any `IoError`.
template <class Body>
auto with_context(std::string_view operation, const std::filesystem::path& path, Body body) {
  try {
    return body();
  } catch (const IoError& error) {
    fail<IoError>("{}: '{}': {}", operation, path.string(), error.what());
  }
}

/// An open file whose header has been checked.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : file_(path) {
    try {
      read_header();
    } catch (const IoError&) {
      detail::io::refuse_other_formats(
          file_.read_start(detail::io::format_signature_bytes),
          "Load it in Python, and write its tensors with safetensors.torch.save_file");
      throw;
    }
  }

  const SafetensorsHeader& header() const noexcept { return header_; }

  Tensor read(const SafetensorsHeader::Entry& entry) const {
    Tensor tensor = Tensor::empty(entry.shape, entry.dtype);
    const std::span bytes(static_cast<std::uint8_t*>(tensor.mutable_view().data()),
                          tensor.layout().nbytes());
    file_.read(data_start_ + entry.begin, bytes.data(), bytes.size());
    // NumPy takes any other byte for true, and writes it as it is. C++ may not read it as a bool.
    if (entry.dtype == DType::boolean) {
      for (std::uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
    }
    return tensor;
  }

 private:
  void read_header() {
    std::uint64_t length = 0;
    if (file_.size() < sizeof length) {
      fail<IoError>("it has {} bytes, too few for a safetensors file", file_.size());
    }
    file_.read(0, &length, sizeof length);
    if (length > SafetensorsHeader::max_bytes) {
      fail<IoError>(
          "it is not a safetensors file: its header would take {} bytes, and the limit "
          "is {}",
          length, SafetensorsHeader::max_bytes);
    }
    data_start_ = sizeof length + length;
    if (data_start_ > file_.size()) {
      fail<IoError>("it is truncated: its header ends at byte {}, and the file at {}", data_start_,
                    file_.size());
    }
    std::string text(length, ' ');
    file_.read(sizeof length, text.data(), text.size());
    header_ = detail::io::parse_header(text, file_.size() - data_start_);
  }

  detail::io::InputFile file_;
  SafetensorsHeader header_;
  std::uint64_t data_start_ = 0;
};

}  // namespace

void save_safetensors(const NamedTensors& tensors, const std::filesystem::path& path,
                      const SafetensorsMetadata& metadata) {
  const SafetensorsHeader header = detail::io::plan_header(tensors, metadata);
  const std::string text = detail::io::format_header(header);
  with_context("save_safetensors", path, [&] {
    detail::io::AtomicFile file(path);
    const std::uint64_t length = text.size();
    file.write(&length, sizeof length);
    file.write(text.data(), text.size());
    for (const std::size_t index : header.data_order()) {
      const Tensor packed = kernels::contiguous(kernels::moved(tensors[index].tensor, Device::cpu));
      file.write(packed.view().data(), packed.layout().nbytes());
    }
    file.commit();
  });
}

NamedTensors load_safetensors(const std::filesystem::path& path) {
  return with_context("load_safetensors", path, [&] {
    const Reader reader(path);
    const auto& entries = reader.header().entries;
    NamedTensors tensors(entries.size());
    for (const std::size_t index : reader.header().data_order()) {
      tensors[index] = {entries[index].name, reader.read(entries[index])};
    }
    return tensors;
  });
}

SafetensorsMetadata load_safetensors_metadata(const std::filesystem::path& path) {
  return with_context("load_safetensors_metadata", path,
                      [&] { return Reader(path).header().metadata; });
}

}  // namespace cohort
