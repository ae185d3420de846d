#include <algorithm>
#include <new>

#include <cohort/autograd/ops.hpp>

#include "core/os/simd.hpp"
#include "surrogate/dense_model.hpp"
#include "surrogate/engine.hpp"
#include "surrogate/fields.hpp"
#include "surrogate/overlap.hpp"
#include "surrogate/packed_layer.hpp"

// Samples go through the whole network a tile at a time, so that activations stay in cache and
// scratch memory does not grow with the batch.

namespace cohort::detail::surrogate {
namespace {

constexpr std::size_t page_bytes = 4096;

/// A tile's rows in scratch memory, and which of the call's samples they are.
template <class T>
struct Tile {
  T* values;
  std::int64_t stride;
  std::int64_t first;
  std::int64_t rows;
};

/// A field's place among a tile's columns, with a shift and a factor for each element. Values
/// enter a tile as (x - shift) * factor, and leave it as x * factor + shift.
struct Columns {
  Shape shape;
  std::int64_t first;
  std::vector<double> shifts;
  std::vector<double> factors;
};

enum class Quantity : std::uint8_t { input, output, input_gradient, output_gradient };

std::vector<Columns> columns_of(const std::vector<Scaler>& scalers, Quantity quantity) {
  std::vector<Columns> all;
  std::int64_t first = 0;
  for (const Scaler& scaler : scalers) {
    Columns columns{scaler.field().shape, first, scaler.shifts(), scaler.spreads()};
    if (quantity == Quantity::input || quantity == Quantity::input_gradient) {
      for (double& factor : columns.factors) factor = 1 / factor;
    }
    if (quantity == Quantity::input_gradient || quantity == Quantity::output_gradient) {
      std::ranges::fill(columns.shifts, 0);
    }
    first += std::ssize(columns.shifts);
    all.push_back(std::move(columns));
  }
  return all;
}

/// Moves one element: into the tile if the caller's is const, and otherwise out of it.
template <class T, class Outer>
void move_element(T& inner, Outer& outer, double shift, double factor) {
  if constexpr (std::is_const_v<Outer>) {
    inner = static_cast<T>((outer - shift) * factor);
  } else {
    outer = static_cast<Outer>(inner * factor + shift);
  }
}

template <class T, class Outer>
void move_field(const Tile<T>& tile, const Columns& columns, Outer* array,
                const Placement& placement) {
  // A run is a line along the field's last dimension.
  const Shape& shape = columns.shape;
  const std::int64_t length = shape.empty() ? 1 : shape.back();
  const std::int64_t step = shape.empty() ? 1 : placement.strides.back();
  for (std::int64_t element = 0; element < std::ssize(columns.shifts); element += length) {
    Outer* outer = array + tile.first * placement.sample_stride;
    std::int64_t run = element == 0 ? 0 : element / length;
    for (int dim = shape.size() - 2; run > 0; run /= shape[dim--]) {
      outer += run % shape[dim] * placement.strides[dim];
    }
    T* const inner = tile.values + columns.first + element;
    const double* const shifts = columns.shifts.data() + element;
    const double* const factors = columns.factors.data() + element;
    const std::int64_t rows = tile.rows;
    const std::int64_t inner_stride = tile.stride;
    const std::int64_t outer_stride = placement.sample_stride;
    if (step == 1 && length >= 8) {
      vectorized([=] {
        for (std::int64_t row = 0; row < rows; ++row) {
          COHORT_INDEPENDENT
          for (std::int64_t i = 0; i < length; ++i) {
            move_element(inner[row * inner_stride + i], outer[row * outer_stride + i], shifts[i],
                         factors[i]);
          }
        }
      });
      continue;
    }
    for (std::int64_t i = 0; i < length; ++i) {
      const double shift = shifts[i];
      const double factor = factors[i];
      for (std::int64_t row = 0; row < rows; ++row) {
        move_element(inner[row * inner_stride + i], outer[row * outer_stride + i * step], shift,
                     factor);
      }
    }
  }
}

template <class T, class Void>
void move_fields(const Tile<T>& tile, const std::vector<Columns>& columns,
                 const surrogate::BasicFields<BasicView<Void>>& arrays) {
  using Float = std::conditional_t<std::is_const_v<Void>, const float, float>;
  using Double = std::conditional_t<std::is_const_v<Void>, const double, double>;
  for (std::size_t i = 0; i < arrays.all().size(); ++i) {
    const BasicView<Void>& view = arrays.all()[i].view;
    const std::optional placement = place(columns[i].shape, view, arrays.all()[i].sample_dim);
    if (view.dtype() == DType::float32) {
      move_field(tile, columns[i], static_cast<Float*>(view.data()), *placement);
    } else {
      move_field(tile, columns[i], static_cast<Double*>(view.data()), *placement);
    }
  }
}

struct FreePages {
  void operator()(void* pages) const noexcept {
    ::operator delete (pages, std::align_val_t{page_bytes});
  }
};

template <class T>
class DenseEngine final : public PredictionEngine {
 public:
  DenseEngine(const SurrogateConfig& config, const Scalers& scalers, const Snapshot& snapshot,
              std::size_t slots)
      : activation_(config.activation),
        inputs_(columns_of(scalers.inputs, Quantity::input)),
        outputs_(columns_of(scalers.outputs, Quantity::output)),
        input_gradients_(columns_of(scalers.inputs, Quantity::input_gradient)),
        output_gradients_(columns_of(scalers.outputs, Quantity::output_gradient)) {
    std::int64_t slopes = 0;
    for (const DenseLayer& layer : dense_layers(config, snapshot.weights)) {
      forward_.emplace_back(layer.weight, layer.bias);
      backward_.emplace_back(transpose(layer.weight), Tensor());
      widest_ = std::max({widest_, forward_.back().width(), backward_.back().width()});
      slopes += forward_.back().width();
    }
    // More rows reuse the weights more, until the tiles no longer fit beside them in cache.
    constexpr std::int64_t budget = (std::int64_t{4} << 20) / sizeof(T);
    const std::int64_t per_row = 2 * widest_ + slopes;
    tile_rows_ = kernel_rows * std::clamp<std::int64_t>(budget / per_row / kernel_rows, 1, 12);
    // Pages are left untouched, so only the slots in use take memory, near the core that uses them.
    const std::size_t pages = (tile_rows_ * per_row * sizeof(T) + page_bytes - 1) / page_bytes;
    slot_size_ = pages * page_bytes / sizeof(T);
    scratch_.reset(
        static_cast<T*>(::operator new (slots* pages* page_bytes, std::align_val_t{page_bytes})));
  }

  void run(const Query& query, std::size_t slot) const override {
    // A tile is read whole before it is written, but its results could reach a later tile.
    if (query.samples > tile_rows_ && overwrites_other_samples(description, query)) {
      return run_on_copies(query, slot);
    }
    run_tiles(query, slot);
  }

 private:
  [[gnu::cold, gnu::noinline]] void run_on_copies(const Query& query, std::size_t slot) const {
    const CopiedFields inputs(&query.inputs);
    const CopiedFields copied_gradients(query.output_gradients);
    const surrogate::Fields gradients = copied_gradients.fields();
    run_tiles({query.operation, query.samples, inputs.fields(), query.outputs,
               query.output_gradients != nullptr ? &gradients : nullptr, query.input_gradients},
              slot);
  }

  void run_tiles(const Query& query, std::size_t slot) const {
    for (std::int64_t first = 0; first < query.samples; first += tile_rows_) {
      run_tile(query, scratch_.get() + slot * slot_size_, first,
               std::min(tile_rows_, query.samples - first));
    }
  }

  void run_tile(const Query& query, T* scratch, std::int64_t first, std::int64_t rows) const {
    const bool differentiates = query.input_gradients != nullptr;
    Tile<T> tile{scratch, backward_.front().width(), first, rows};
    T* spare = scratch + tile_rows_ * widest_;
    T* slopes = spare + tile_rows_ * widest_;
    const auto multiply = [&](const PackedLayer<T>& layer, bool rectify) {
      layer.multiply({tile.values, tile.stride, spare, rows, rectify});
      std::swap(tile.values, spare);
      tile.stride = layer.width();
    };

    move_fields(tile, inputs_, query.inputs);
    const bool fuses = activation_ == Activation::relu && !differentiates;
    for (std::size_t i = 0; i + 1 < forward_.size(); ++i) {
      multiply(forward_[i], fuses);
      if (fuses) continue;
      activate(activation_, tile.values, differentiates ? slopes : nullptr, rows * tile.stride);
      slopes += rows * tile.stride;
    }
    if (!differentiates) {
      multiply(forward_.back(), false);
      return move_fields(tile, outputs_, query.outputs);
    }

    if (!query.outputs.all().empty()) multiply(forward_.back(), false);
    // The whole tile is read before any of it is written, since the caller's arrays may be the
    // same.
    const Tile<T> results = tile;
    std::swap(tile.values, spare);
    tile.stride = forward_.back().width();
    move_fields(tile, output_gradients_, *query.output_gradients);
    move_fields(results, outputs_, query.outputs);
    for (std::size_t i = backward_.size() - 1; i > 0; --i) {
      multiply(backward_[i], false);
      slopes -= rows * tile.stride;
      chain(tile.values, slopes, rows * tile.stride);
    }
    multiply(backward_.front(), false);
    move_fields(tile, input_gradients_, *query.input_gradients);
  }

  Activation activation_;
  std::vector<Columns> inputs_;
  std::vector<Columns> outputs_;
  std::vector<Columns> input_gradients_;
  std::vector<Columns> output_gradients_;
  std::vector<PackedLayer<T>> forward_;
  std::vector<PackedLayer<T>> backward_;  ///< Their transposes.
  std::int64_t widest_ = 0;
  std::int64_t tile_rows_ = 0;
  std::size_t slot_size_ = 0;
  std::unique_ptr<T, FreePages> scratch_;
};

}  // namespace

std::unique_ptr<PredictionEngine> make_dense_engine(const SurrogateConfig& config,
                                                    const Scalers& scalers,
                                                    const Snapshot& snapshot, std::size_t slots) {
  if (config.description.dtype == DType::float32) {
    return std::make_unique<DenseEngine<float>>(config, scalers, snapshot, slots);
  }
  return std::make_unique<DenseEngine<double>>(config, scalers, snapshot, slots);
}

}  // namespace cohort::detail::surrogate
