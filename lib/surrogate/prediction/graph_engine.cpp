#include <algorithm>
#include <utility>

#include "core/error/report.hpp"
#include "core/os/simd.hpp"
#include "surrogate/cpu/no_traps.hpp"
#include "surrogate/cpu/program.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/prediction/engine.hpp"
#include "surrogate/prediction/overlap.hpp"
#include "surrogate/prediction/transpose.hpp"

namespace cohort::detail::surrogate {
namespace {

constexpr std::size_t page_bytes = 4096;

/// A tile's rows in scratch memory, and which of the call's samples they are.
template <class T>
struct Tile {
  T* values;
  std::int64_t first;
  std::int64_t rows;
};

/// A field's shape, with a shift and a factor for each element if it is standardised. Values enter
/// a tile as (x - shift) * factor, and leave it as x * factor + shift.
struct Columns {
  Shape shape;
  std::int64_t size;
  std::vector<double> shifts{};
  std::vector<double> factors{};
};

enum class Quantity : std::uint8_t { input, output, input_gradient, output_gradient };

std::vector<Columns> columns_of(const std::vector<Scaler>& scalers, Quantity quantity) {
  std::vector<Columns> all;
  for (const Scaler& scaler : scalers) {
    const Shape& shape = scaler.field().shape;
    Columns& columns = all.emplace_back(Columns{shape, element_count(shape)});
    if (!scaler.scales()) continue;
    columns.shifts = scaler.shifts();
    columns.factors = scaler.spreads();
    if (quantity == Quantity::input || quantity == Quantity::input_gradient) {
      for (double& factor : columns.factors) factor = 1 / factor;
    }
    if (quantity == Quantity::input_gradient || quantity == Quantity::output_gradient) {
      std::ranges::fill(columns.shifts, 0);
    }
  }
  return all;
}

/// Moves one element: into the tile if the caller's is const, and otherwise out of it.
template <bool Scales, class T, class Outer>
void move_element(T& inner, Outer& outer, double shift, double factor) {
  if constexpr (std::is_const_v<Outer>) {
    inner = Scales ? static_cast<T>((outer - shift) * factor) : static_cast<T>(outer);
  } else {
    outer = Scales ? static_cast<Outer>(inner * factor + shift) : static_cast<Outer>(inner);
  }
}

/// Moves `rows` samples that lie evenly spaced from `array` on.
template <bool Scales, class T, class Outer>
void move_rows(T* values, std::int64_t rows, const Columns& columns, Outer* array,
               const Placement& placement) {
  // A run is a line along the field's last dimensions, as far as they have one stride.
  const Shape& shape = columns.shape;
  std::int64_t length = 1;
  std::int64_t step = 1;
  int outer_dims = shape.size();
  for (; outer_dims > 0; length *= shape[--outer_dims]) {
    if (length == 1) step = placement.strides[outer_dims - 1];
    if (shape[outer_dims - 1] > 1 && placement.strides[outer_dims - 1] != step * length) break;
  }
  const std::int64_t inner_stride = columns.size;
  const std::int64_t outer_stride = placement.sample_stride;
  if (!Scales && step == 1 && length == inner_stride && outer_stride == length) {
    length *= std::exchange(rows, 1);
  }
  for (std::int64_t element = 0; element < columns.size; element += length) {
    Outer* outer = array;
    std::int64_t run = element == 0 ? 0 : element / length;
    for (int dim = outer_dims - 1; run > 0; run /= shape[dim--]) {
      outer += run % shape[dim] * placement.strides[dim];
    }
    T* const inner = values + element;
    const double* const shifts = Scales ? columns.shifts.data() + element : nullptr;
    const double* const factors = Scales ? columns.factors.data() + element : nullptr;
    if (step == 1 && length >= 8) {
      vectorized([=] {
        for (std::int64_t row = 0; row < rows; ++row) {
          COHORT_INDEPENDENT
          for (std::int64_t i = 0; i < length; ++i) {
            move_element<Scales>(inner[row * inner_stride + i], outer[row * outer_stride + i],
                                 Scales ? shifts[i] : 0, Scales ? factors[i] : 1);
          }
        }
      });
      continue;
    }
    // Whole blocks are transposed in registers, and the loop below takes the edges.
    const bool transposes = outer_stride == 1 && rows >= block_size && length >= block_size;
    const std::int64_t block_rows = transposes ? rows - rows % block_size : 0;
    const std::int64_t block_length = length - length % block_size;
    if (transposes) {
      vectorized([=] {
        move_transposed<Scales>(inner, inner_stride, outer, step, block_rows, block_length, shifts,
                                factors);
      });
    }
    for (std::int64_t i = block_rows == rows ? block_length : 0; i < length; ++i) {
      const double shift = Scales ? shifts[i] : 0;
      const double factor = Scales ? factors[i] : 1;
      for (std::int64_t row = i < block_length ? block_rows : 0; row < rows; ++row) {
        move_element<Scales>(inner[row * inner_stride + i], outer[row * outer_stride + i * step],
                             shift, factor);
      }
    }
  }
}

/// Evenly spaced samples: where the first is in the array, and how many there are.
struct SampleRun {
  std::int64_t offset = 0;
  std::int64_t length = 0;
};

/// The run that starts at `sample`. It spans the last sample dimensions, as far as they have one
/// stride.
SampleRun run_from(std::int64_t sample, const Layout& array, const Placement& placement) {
  SampleRun run;
  std::int64_t whole = 1;
  bool is_even = true;
  std::int64_t rest = sample;
  for (int dim = array.ndim() - 1; dim >= 0; --dim) {
    if (!has_dim(placement.sample_dims, dim)) continue;
    run.offset += rest % array.shape()[dim] * array.strides()[dim];
    rest /= array.shape()[dim];
    is_even = is_even && array.strides()[dim] == whole * placement.sample_stride;
    if (is_even) whole *= array.shape()[dim];
  }
  run.length = whole - sample % whole;
  return run;
}

template <bool Scales, class T, class Outer>
void move_field(const Tile<T>& tile, const Columns& columns, Outer* array, const Layout& layout,
                const Placement& placement) {
  for (std::int64_t row = 0; row < tile.rows;) {
    const SampleRun run = placement.has_several_sample_dims()
                              ? run_from(tile.first + row, layout, placement)
                              : SampleRun{tile.first * placement.sample_stride, tile.rows};
    const std::int64_t rows = std::min(run.length, tile.rows - row);
    move_rows<Scales>(tile.values + row * columns.size, rows, columns, array + run.offset,
                      placement);
    row += rows;
  }
}

/// Moves a tile's samples between each array and the scratch memory at its `offsets`.
template <class T, class Void>
void move_fields(const Tile<T>& tile, const std::int64_t* offsets, const std::vector<Columns>& all,
                 const surrogate::BasicFields<BasicView<Void>>& arrays) {
  using Float = std::conditional_t<std::is_const_v<Void>, const float, float>;
  using Double = std::conditional_t<std::is_const_v<Void>, const double, double>;
  for (std::size_t i = 0; i < arrays.all().size(); ++i) {
    const BasicView<Void>& view = arrays.all()[i].view;
    const Columns& columns = all[i];
    const std::optional placement = place(columns.shape, view, arrays.all()[i].sample_dim);
    const Tile<T> field{tile.values + offsets[i], tile.first, tile.rows};
    const auto move = [&](auto* array) {
      if (columns.shifts.empty()) return move_field<false>(field, columns, array, view, *placement);
      move_field<true>(field, columns, array, view, *placement);
    };
    if (view.dtype() == DType::float32) {
      move(static_cast<Float*>(view.data()));
    } else {
      move(static_cast<Double*>(view.data()));
    }
  }
}

template <class T>
class GraphEngine final : public PredictionEngine {
 public:
  GraphEngine(const Graph& graph, const surrogate::Description& fields, const Scalers& scalers,
              std::size_t slots)
      : inputs_(columns_of(scalers.inputs, Quantity::input)),
        outputs_(columns_of(scalers.outputs, Quantity::output)),
        input_gradients_(columns_of(scalers.inputs, Quantity::input_gradient)),
        output_gradients_(columns_of(scalers.outputs, Quantity::output_gradient)),
        forward_(graph, constants_),
        differentiating_(with_gradients(graph), constants_) {
    description = fields;
    info = {"native",
            fmt::format("the model treats each sample by itself, with operators that the native "
                        "engine has. It runs in {}, on {} vectors",
                        to_string(dtype_of<T>), best_kernels<T>().name)};
    // Pages are left untouched, so only the slots in use take memory, near the core that uses them.
    constexpr std::int64_t page = page_bytes / sizeof(T);
    const std::int64_t size = std::max(forward_.scratch_size(), differentiating_.scratch_size());
    slot_size_ = (size + page - 1) / page * page;
    scratch_ = allocate_aligned<T, page_bytes>(static_cast<std::int64_t>(slots) * slot_size_);
  }

  void run(const Query& query, std::size_t slot) const override {
    const NoTraps no_traps;
    // A tile is read whole before it is written, but its results could reach a later tile.
    if (query.samples > program_for(query).tile_rows() &&
        overwrites_other_samples(description, query)) {
      return run_on_copies(query, slot);
    }
    run_tiles(query, slot);
  }

 private:
  const Program<T>& program_for(const Query& query) const {
    return query.input_gradients != nullptr ? differentiating_ : forward_;
  }

  [[gnu::cold, gnu::noinline]] void run_on_copies(const Query& query, std::size_t slot) const {
    const CopiedFields inputs(&query.inputs);
    const CopiedFields copied_gradients(query.output_gradients);
    const surrogate::Fields gradients = copied_gradients.fields();
    run_tiles({query.operation, query.samples, inputs.fields(), query.outputs,
               query.output_gradients != nullptr ? &gradients : nullptr, query.input_gradients},
              slot);
  }

  void run_tiles(const Query& query, std::size_t slot) const {
    const Program<T>& program = program_for(query);
    const std::int64_t* const in = program.inputs().data();
    const std::int64_t* const out = program.outputs().data();
    for (std::int64_t first = 0; first < query.samples; first += program.tile_rows()) {
      const Tile<T> tile{scratch_.get() + slot * slot_size_, first,
                         std::min(program.tile_rows(), query.samples - first)};
      move_fields(tile, in, inputs_, query.inputs);
      if (query.output_gradients != nullptr) {
        move_fields(tile, in + inputs_.size(), output_gradients_, *query.output_gradients);
      }
      program.run(tile.values, tile.rows);
      move_fields(tile, out, outputs_, query.outputs);
      if (query.input_gradients != nullptr) {
        move_fields(tile, out + outputs_.size(), input_gradients_, *query.input_gradients);
      }
    }
  }

  std::vector<Columns> inputs_;
  std::vector<Columns> outputs_;
  std::vector<Columns> input_gradients_;
  std::vector<Columns> output_gradients_;
  PackedConstants<T> constants_;
  Program<T> forward_;
  Program<T> differentiating_;
  std::int64_t slot_size_ = 0;
  AlignedArray<T, page_bytes> scratch_;
};

}  // namespace

std::unique_ptr<PredictionEngine> make_graph_engine(const Graph& graph,
                                                    const surrogate::Description& description,
                                                    const Scalers& scalers, std::size_t slots) {
  if (description.dtype == DType::float32) {
    return std::make_unique<GraphEngine<float>>(graph, description, scalers, slots);
  }
  return std::make_unique<GraphEngine<double>>(graph, description, scalers, slots);
}

}  // namespace cohort::detail::surrogate
