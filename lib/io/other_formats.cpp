#include "io/other_formats.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::io {

void refuse_other_formats(std::string_view start, std::string_view conversion) {
  using namespace std::string_view_literals;
  start = start.substr(0, format_signature_bytes);
  const auto has = [&](std::string_view part) { return start.find(part) != start.npos; };
  const auto refuse = [&](std::string_view what) {
    fail<IoError>("it is {}. {}", what, conversion);
  };

  // A safetensors file starts with its header's length, which may look like any short signature.
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return;
  if (start.starts_with("version https://git-lfs.")) {
    fail<IoError>(
        "it is a Git LFS pointer, and not the file that it points to. Run 'git lfs pull' in its "
        "repository");
  }
  if (start.starts_with('{') && has("\"weight_map\"")) {
    fail<IoError>(
        "it is the index of a sharded model. Load each file that its weight_map names, and join "
        "the lists of tensors");
  }
  if (start.starts_with("PK\3\4")) {
    // A TorchScript archive has code too, and begins with its tensors if it has any.
    if (has("/data.pkl") && !has("/code/")) refuse("a zip archive that torch.save wrote");
    refuse(has(".npy") ? "a NumPy .npz archive"
                       : "a zip archive, such as a model from torch.jit.save or torch.export.save");
  }
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    const bool is_torch = has("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
    refuse(is_torch ? "a pickle in the legacy format of torch.save" : "a Python pickle");
  }
  if (start.starts_with("\x93NUMPY")) refuse("a NumPy .npy file");
  if (start.starts_with("\x89HDF")) refuse("an HDF5 file");
  if (start.starts_with("GGUF")) refuse("a GGUF file");
  if (start.starts_with("<!DOCTYPE html") || start.starts_with("<!doctype html") ||
      start.starts_with("<html")) {
    fail<IoError>("it is a web page. Download the file itself, and not the page that shows it");
  }
}

}  // namespace cohort::detail::io
