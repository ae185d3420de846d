#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <cohort/core/error.hpp>
#include <cohort/core/view.hpp>

#include "surrogate/model/file_format.hpp"

// What an optional component implements, so that a predictor can run a model through its library.

namespace cohort::detail::surrogate {

inline constexpr std::int64_t open_extent = -1;

/// An input or an output, as far as the model's file describes it.
struct TensorInfo {
  std::string name;
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};        ///< With the batch. An extent may be `open_extent`.
  std::vector<std::string> symbols{};  ///< The extents' names, if they have any.
};

/// Any number of threads may run it at once. Arrays are contiguous and in the model's own shapes.
/// Its errors have the cause alone.
class LibraryModel {
 public:
  using Arrays = std::span<const ConstView>;
  /// The arrays last only for the call.
  using Receiver = std::function<void(Arrays)>;

  virtual ~LibraryModel() = default;

  virtual void run(Arrays inputs, const Receiver& take_outputs) const = 0;

  /// Only for a model that has no fixed shapes.
  virtual void differentiate(Arrays /*inputs*/, const Receiver& /*take_outputs*/,
                             Arrays /*output_gradients*/,
                             const Receiver& /*take_input_gradients*/) const {
    throw ArgumentError(
        "it computes no gradients by the inputs. Use a TorchScript file or a model that the native "
        "engine runs, or export the gradient as an output");
  }

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;  ///< Empty if only a call shows how many there are.
  std::optional<DType> real_dtype;  ///< For real inputs that have no type of their own.
};

/// `threads` is how many may call the model at once.
using LibraryOpener = std::unique_ptr<LibraryModel> (*)(const std::filesystem::path& path,
                                                        std::size_t threads);

/// A component calls this before `main`.
void register_library(FileFormat format, LibraryOpener opener) noexcept;

}  // namespace cohort::detail::surrogate
