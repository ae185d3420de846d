#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <cohort/tensor/tensor.hpp>

/// Labelled greyscale images, read from a pair of IDX files.
class Dataset {
 public:
  static constexpr int class_count = 10;

  /// Reads `<split>-images-idx3-ubyte` and `<split>-labels-idx1-ubyte`, with or without ".gz".
  /// Throws `std::runtime_error`, naming the file, if one is missing or damaged.
  Dataset(const std::filesystem::path& directory, const std::string& split);

  std::int64_t size() const { return std::ssize(labels_); }
  std::int64_t pixel_count() const { return std::ssize(pixels_) / size(); }

  /// Tells one data set from another.
  std::uint32_t checksum() const;

  /// One row of pixels between 0 and 1 for each sample.
  cohort::Tensor images(std::span<const std::int64_t> samples) const;
  cohort::Tensor labels(std::span<const std::int64_t> samples) const;

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> labels_;
};
