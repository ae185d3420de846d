#include "surrogate/model/file_format.hpp"

#include <algorithm>
#include <string>

#include "core/error/report.hpp"
#include "io/file.hpp"
#include "io/other_formats.hpp"

namespace cohort::detail::surrogate {
namespace {

constexpr std::string_view zip_signature = "PK\3\4";
/// A zip archive ends with the names of its members. This holds tens of thousands of them.
constexpr std::size_t zip_directory_bytes = 8 << 20;

std::string_view last_bytes(std::string_view bytes, std::size_t count) {
  return bytes.substr(bytes.size() - std::min(count, bytes.size()));
}

FileFormat format_from(std::string_view start, std::string_view end) {
  constexpr std::string_view remedy =
      "Build the model in Python, and export it with torch.onnx.export or torch.jit.save";
  if (start.starts_with(zip_signature)) {
    const auto has = [&](std::string_view name) { return end.find(name) != end.npos; };
    constexpr std::size_t longest_end_record = 22 + 65'535;
    if (last_bytes(end, longest_end_record).find("PK\5\6") == end.npos) {
      fail<IoError>("it is a zip archive, as PyTorch writes, but it is truncated");
    }
    if (has("data/aotinductor/")) return FileFormat::aoti_package;
    if (has("/archive_format") || has("serialized_exported_program.json")) {
      fail<IoError>(
          "it is an archive from torch.export.save, which holds a graph that only Python runs. "
          "Pass the exported program to torch.onnx.export, or compile it with "
          "torch._inductor.aoti_compile_and_package");
    }
    if (has("/constants.pkl")) return FileFormat::torchscript;
    if (has("/data.pkl")) {
      fail<IoError>(
          "it is a state dict or another object from torch.save, which lacks the model's code. {}",
          remedy);
    }
  }
  io::refuse_other_formats(start, remedy);
  return FileFormat::onnx;
}

}  // namespace

FileFormat format_of_contents(std::string_view contents) {
  return format_from(contents, last_bytes(contents, zip_directory_bytes));
}

FileFormat format_of_file(const std::filesystem::path& path) {
  const io::InputFile file(path);
  const std::string start = file.read_start(io::format_signature_bytes);
  std::string end;
  if (start.starts_with(zip_signature)) {
    end.resize(std::min<std::uint64_t>(file.size(), zip_directory_bytes));
    file.read(file.size() - end.size(), end.data(), end.size());
  }
  return format_from(start, end);
}

std::string_view format_in_words(FileFormat format) {
  if (format == FileFormat::onnx) return "an ONNX model";
  return format == FileFormat::torchscript ? "a TorchScript module" : "an AOTInductor package";
}

}  // namespace cohort::detail::surrogate
