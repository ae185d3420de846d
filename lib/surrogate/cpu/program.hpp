#pragma once

#include <array>
#include <vector>

#include "surrogate/cpu/packed_constants.hpp"

namespace cohort::detail::surrogate {

/// A graph as a list of kernel calls. A tile of samples goes through all of them at once, so that
/// its values stay in cache and scratch memory does not grow with the batch.
template <class T>
class Program {
 public:
  /// `constants` must outlive it; the graph need not.
  Program(const Graph& graph, PackedConstants<T>& constants);

  std::int64_t tile_rows() const noexcept { return tile_rows_; }
  std::int64_t scratch_size() const noexcept { return scratch_size_; }

  /// Where in the scratch memory each input's rows go, and each output's are found.
  const std::vector<std::int64_t>& inputs() const noexcept { return inputs_; }
  const std::vector<std::int64_t>& outputs() const noexcept { return outputs_; }

  /// Computes up to `tile_rows` rows. It may overwrite the inputs. Call it under `NoTraps`.
  void run(T* scratch, std::int64_t rows) const noexcept;

 private:
  /// Constants that repeat, or a tile in the scratch memory if there are none.
  struct Source {
    Operand<T> constants{};
    std::int64_t offset = 0;
  };

  struct Step {
    Op op{};
    Unary unary{};
    Binary binary{};
    bool rectifies = false;
    std::int64_t width = 0;
    std::int64_t groups = 1;  ///< The runs in a row of a product; a reduction's length.
    std::int64_t out = 0;
    std::array<Source, 3> sources{};
    Panels<T> panels{};
    std::vector<Run<T>> runs;
    Indices indices;
  };

  const Kernels<T>& kernels_;
  std::vector<Step> steps_;
  std::vector<std::int64_t> inputs_;
  std::vector<std::int64_t> outputs_;
  std::int64_t tile_rows_ = 1;
  std::int64_t scratch_size_ = 0;
};

/// Runs a graph once, on `rows` samples that lie one after another in each array.
template <class T>
void evaluate(const Graph& graph, std::int64_t rows, const std::vector<const T*>& inputs,
              const std::vector<T*>& outputs);

}  // namespace cohort::detail::surrogate
