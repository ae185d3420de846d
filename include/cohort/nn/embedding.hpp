#pragma once

#include <cstdint>

#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// Options of `Embedding`.
struct EmbeddingOptions {
  /// Makes the table's gradient hold only the rows that were looked up: see `Gradient`.
  bool sparse = false;
  DType dtype = DType::float32;
};

/// A table of vectors, which start standard normal, looked up by index.
class Embedding : public Module {
 public:
  Embedding(std::int64_t rows, std::int64_t width, const EmbeddingOptions& options = {});

  /// From indices [...] of any integer dtype to [..., width]. One that is out of range throws
  /// `ArgumentError`.
  Tensor operator()(const Tensor& indices) const;

  /// [rows, width].
  Tensor weight() const { return parameter("weight"); }

 private:
  EmbeddingOptions options_;
};

/// How `EmbeddingBag` combines the vectors of a bag.
enum class BagMode : std::uint8_t { sum, mean, max };

/// Options of `EmbeddingBag`.
struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  bool sparse = false;  ///< As in `EmbeddingOptions`.
  DType dtype = DType::float32;
};

/// An `Embedding` that combines each bag of indices into one vector. An empty bag gives zeros.
class EmbeddingBag : public Module {
 public:
  EmbeddingBag(std::int64_t rows, std::int64_t width, const EmbeddingBagOptions& options = {});

  /// Bags of one size: from indices [bags, size] to [bags, width].
  Tensor operator()(const Tensor& indices) const;

  /// Bags of any sizes: `offsets` [bags] says where each starts in the list `indices`.
  Tensor operator()(const Tensor& indices, const Tensor& offsets) const;

  /// [rows, width].
  Tensor weight() const { return parameter("weight"); }

 private:
  EmbeddingBagOptions options_;
};

}  // namespace cohort::nn
