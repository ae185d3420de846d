#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

enum class FileFormat : std::uint8_t { onnx, torchscript, aoti_package };

/// Goes by the contents, since people name these files freely. Throws `IoError`, with the cause
/// alone, for what is often mistaken for a model. Anything else is for the ONNX reader to judge.
FileFormat format_of_contents(std::string_view contents);
FileFormat format_of_file(const std::filesystem::path& path);

/// As in "a TorchScript module".
std::string_view format_in_words(FileFormat format);

}  // namespace cohort::detail::surrogate
