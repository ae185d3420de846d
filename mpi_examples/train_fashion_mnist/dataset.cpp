#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

namespace {

using Bytes = std::vector<std::uint8_t>;

std::filesystem::path find_file(const std::filesystem::path& directory, const std::string& name) {
  for (const std::filesystem::path& path : {directory / name, directory / (name + ".gz")}) {
    if (std::filesystem::exists(path)) return path;
  }
  throw std::runtime_error(
      fmt::format("'{}' has no {} or {}.gz; install Debian's dataset-fashion-mnist or pass --data",
                  directory.string(), name, name));
}

/// An IDX file of bytes: a magic number, big-endian 32-bit extents, then the values.
class IdxFile {
 public:
  IdxFile(std::filesystem::path path, int dimensions) : path_(std::move(path)) {
    // zlib reads plain files too.
    file_.reset(gzopen(path_.c_str(), "rb"));
    if (!file_) refuse(fmt::format("cannot be opened: {}", std::strerror(errno)));
    if (read_word() != 0x800 + dimensions) {
      refuse(fmt::format("is not an IDX file of {}-dimensional bytes", dimensions));
    }
    for (int dim = 0; dim < dimensions; ++dim) shape_.push_back(read_word());
  }

  std::int64_t sample_count() const { return shape_[0]; }

  Bytes read_values() {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape_) {
      if (extent == 0 || __builtin_mul_overflow(count, extent, &count)) {
        refuse(fmt::format("has the unusable shape {}", to_string(shape_)));
      }
    }
    Bytes values = read(count);
    // Reading past the end is also what makes zlib verify its checksum.
    if (std::uint8_t extra = 0; read_some(&extra, 1) != 0) refuse("is longer than its header says");
    return values;
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    throw std::runtime_error(fmt::format("'{}' {}", path_.string(), problem));
  }

 private:
  std::int64_t read_some(std::uint8_t* to, std::int64_t count) {
    const int got = gzread(file_.get(), to, static_cast<unsigned>(count));
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) refuse(fmt::format("cannot be read: {}", std::strerror(errno)));
    if (code == Z_BUF_ERROR) refuse("is truncated");
    if (code != Z_OK) refuse("is corrupt: it does not decompress");
    return got;
  }

  /// Grows as the data arrives, so that a damaged header cannot ask for all the memory.
  Bytes read(std::int64_t count) {
    Bytes bytes;
    while (std::ssize(bytes) < count) {
      const std::int64_t done = std::ssize(bytes);
      const std::int64_t chunk = std::min<std::int64_t>(count - done, 64 << 20);
      bytes.resize(done + chunk);
      if (read_some(bytes.data() + done, chunk) != chunk) refuse("is truncated");
    }
    return bytes;
  }

  std::int64_t read_word() {
    std::int64_t word = 0;
    for (const std::uint8_t byte : read(4)) word = word << 8 | byte;
    return word;
  }

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
  cohort::Shape shape_;
};

}  // namespace

Dataset::Dataset(const std::filesystem::path& directory, const std::string& split) {
  IdxFile images(find_file(directory, split + "-images-idx3-ubyte"), 3);
  IdxFile labels(find_file(directory, split + "-labels-idx1-ubyte"), 1);
  pixels_ = images.read_values();
  labels_ = labels.read_values();
  if (labels.sample_count() != images.sample_count()) {
    labels.refuse(
        fmt::format("has {} labels for {} images", labels.sample_count(), images.sample_count()));
  }
  if (const int top = *std::max_element(labels_.begin(), labels_.end()); top >= class_count) {
    labels.refuse(fmt::format("has the label {}, but there are {} classes", top, class_count));
  }
}

cohort::Tensor Dataset::images(std::span<const std::int64_t> samples) const {
  const std::int64_t width = pixel_count();
  cohort::Tensor batch = cohort::Tensor::empty({samples.size(), width});
  auto* out = static_cast<float*>(batch.mutable_view().data());
  for (const std::int64_t sample : samples) {
    const std::uint8_t* image = pixels_.data() + sample * width;
    out = std::transform(image, image + width, out, [](float pixel) { return pixel / 255; });
  }
  return batch;
}

cohort::Tensor Dataset::labels(std::span<const std::int64_t> samples) const {
  std::vector<std::int64_t> batch;
  batch.reserve(samples.size());
  for (const std::int64_t sample : samples) batch.push_back(labels_[sample]);
  return cohort::Tensor::from(batch);
}

std::uint32_t Dataset::checksum() const {
  const uLong images = crc32_z(0, pixels_.data(), pixels_.size());
  return static_cast<std::uint32_t>(crc32_z(images, labels_.data(), labels_.size()));
}
