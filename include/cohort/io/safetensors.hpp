#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <cohort/tensor/tensor.hpp>

namespace cohort {

/// The free-form text that a safetensors file carries beside its tensors.
using SafetensorsMetadata = std::map<std::string, std::string>;

/// Writes tensors of any layout and any dtype but complex128, which the format lacks. The file is
/// replaced atomically and is on disk when this returns; after an `IoError` or a crash, `path`
/// holds either what it held before or the whole new file. Not collective: call it on one rank.
void save_safetensors(const NamedTensors& tensors, const std::filesystem::path& path,
                      const SafetensorsMetadata& metadata = {});

/// Reads every tensor, in the order of the file's header. Throws `IoError` if the file is
/// malformed, its header exceeds 100 MB, or a tensor has more than 8 dimensions or a dtype that
/// Cohort lacks. Nothing is allocated for tensors until the whole header has been checked.
NamedTensors load_safetensors(const std::filesystem::path& path);

/// Checks the header as `load_safetensors` does and returns its metadata, reading no tensors.
SafetensorsMetadata load_safetensors_metadata(const std::filesystem::path& path);

}  // namespace cohort
