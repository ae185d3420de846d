#include "surrogate/prediction/library_engine.hpp"

#include <algorithm>
#include <cstring>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "surrogate/cpu/no_traps.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
namespace {

using Arrays = LibraryModel::Arrays;

constexpr int unbatched = -1;

/// How a field relates to the model's tensor.
struct Binding {
  int batch_axis = 0;
  bool has_shape = false;  ///< If not, it has that of the call's array.
  std::optional<DType> dtype{};
};

bool has_open_extent(const TensorInfo& tensor) {
  return !tensor.shape || std::ranges::count(*tensor.shape, open_extent) > 0;
}

/// Which axis of each of a model's tensors counts the samples. docs/model-files.md has the rules.
class BatchAxes {
 public:
  explicit BatchAxes(const LibraryModel& model) {
    const auto open = std::ranges::find_if(model.inputs, has_open_extent);
    if (open != model.inputs.end()) {
      if (!open->symbols.empty()) symbol_ = open->symbols[first_open_axis(*open->shape)];
      return;
    }
    size_ = 1;
    const auto matrix = std::ranges::find_if(
        model.inputs, [](const TensorInfo& input) { return input.shape->size() > 1; });
    if (matrix == model.inputs.end()) return;
    size_ = std::max<std::int64_t>((*matrix->shape)[0], 1);
    // Outputs that lack this extent show that it was no batch.
    const auto has_batch = [&](const TensorInfo& output) { return of(output) != unbatched; };
    if (!std::ranges::all_of(model.outputs, has_batch)) size_ = 1;
  }

  /// The number of samples that the model fixes, or 0.
  std::int64_t size() const noexcept { return size_; }

  int of(const TensorInfo& tensor) const {
    if (!tensor.shape) return 0;
    const Shape& shape = *tensor.shape;
    if (shape.empty()) return unbatched;
    if (size_ > 0) return shape[0] == size_ || shape[0] == open_extent ? 0 : unbatched;
    const auto named = std::ranges::find(tensor.symbols, symbol_);
    if (!symbol_.empty() && named != tensor.symbols.end()) return named - tensor.symbols.begin();
    return has_open_extent(tensor) ? first_open_axis(shape) : unbatched;
  }

 private:
  static int first_open_axis(const Shape& shape) {
    return std::ranges::find(shape, open_extent) - shape.begin();
  }

  std::int64_t size_ = 0;
  std::string symbol_;
};

Dims without_axis(const Dims& dims, int axis) {
  Dims rest;
  for (int dim = 0; dim < dims.size(); ++dim) {
    if (dim != axis) rest.push_back(dims[dim]);
  }
  return rest;
}

/// The array's shape without its sample dimensions. `ArrayCheck` refuses an invalid `sample_dim`.
Shape sample_shape(const Layout& array, int sample_dim) {
  const unsigned sample_dims = SampleDimSet::bits_of(sample_dim, array.ndim()).value_or(0U);
  return select_dims(array.shape(), ~sample_dims);
}

/// A field's shape as the model has it for that many samples.
Shape model_shape(Shape shape, int batch_axis, std::int64_t samples) {
  if (batch_axis == unbatched) return shape;
  shape.push_back(samples);
  std::rotate(shape.begin() + std::min(batch_axis, shape.size() - 1), shape.end() - 1, shape.end());
  return shape;
}

/// The first `count` samples of a model's tensor, with the samples first.
Layout batch_layout(DType dtype, const Shape& field, int batch_axis, std::int64_t batch,
                    std::int64_t count) {
  const Strides strides = row_major_strides(model_shape(field, batch_axis, batch));
  const int axis = std::min(batch_axis, field.size());
  return {dtype, with_samples(count, field),
          with_samples(axis == unbatched ? 0 : strides[axis], without_axis(strides, axis))};
}

/// Some samples of a contiguous array that has them first.
template <class Void>
BasicView<Void> sample_range(const BasicView<Void>& all, std::int64_t first, std::int64_t count) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  Shape shape = all.shape();
  const std::size_t offset = all.nbytes() / shape[0] * first;
  shape[0] = count;
  return {static_cast<Void*>(static_cast<Byte*>(all.data()) + offset), Layout(all.dtype(), shape)};
}

bool equal_but_for_ones(const Shape& a, const Shape& b) {
  const auto is_long = [](std::int64_t extent) { return extent != 1; };
  const std::int64_t* x = a.begin();
  const std::int64_t* y = b.begin();
  for (;; ++x, ++y) {
    x = std::find_if(x, a.end(), is_long);
    y = std::find_if(y, b.end(), is_long);
    if (x == a.end() || y == b.end()) return x == a.end() && y == b.end();
    if (*x != *y) return false;
  }
}

/// It only moves and converts the field's values.
Scaler plain_scaler(const Field& field, DType dtype) {
  surrogate::Description description;
  description.dtype = dtype;
  return {description, field, {}};
}

class LibraryEngine final : public PredictionEngine {
 public:
  LibraryEngine(std::unique_ptr<LibraryModel> model, surrogate::EngineInfo engine, Mixing mixing,
                std::size_t slots)
      : model_(std::move(model)), mixing_(mixing), slots_(slots) {
    if (model_->inputs.empty()) fail("it has no inputs");
    const BatchAxes axes(*model_);
    batch_ = axes.size();
    const auto bind = [&](const TensorInfo& tensor, std::vector<Field>& fields) {
      const int axis = axes.of(tensor);
      const Shape shape = tensor.shape ? without_axis(*tensor.shape, axis) : Shape{open_extent};
      fields.push_back({tensor.name, shape, Standardize::none,
                        tensor.dtype.value_or(model_->real_dtype.value_or(DType::float32))});
      if (fields.back().dtype == DType::float64) description.dtype = DType::float64;
      return Binding{axis, std::ranges::count(shape, open_extent) == 0, tensor.dtype};
    };
    for (const TensorInfo& x : model_->inputs) inputs_.push_back(bind(x, description.inputs));
    for (const TensorInfo& y : model_->outputs) outputs_.push_back(bind(y, description.outputs));
    // Without a batch, each call of the model is one sample, whatever it combines.
    if (std::ranges::count(inputs_, unbatched, &Binding::batch_axis) == std::ssize(inputs_)) {
      mixing_ = Mixing::never;
    }
    description.kind = engine.name;
    info = std::move(engine);
    fits_fields = true;
  }

  const surrogate::Description& fit_fields(const surrogate::Fields& inputs,
                                           const surrogate::MutableFields& outputs,
                                           const surrogate::Fields* output_gradients,
                                           std::size_t slot) const override {
    surrogate::Description& fields = slots_[slot].fields;
    if (fields.inputs.empty()) fields = description;
    fit(fields.inputs, inputs_, inputs.all());
    if (output_gradients != nullptr && outputs.all().empty()) {
      fit(fields.outputs, outputs_, output_gradients->all());
    } else {
      fit(fields.outputs, outputs_, outputs.all());
    }
    return fields;
  }

  void run(const Query& query, std::size_t slot) const override {
    const NoTraps no_traps;
    Slot& state = slots_[slot];
    state.inputs.clear();
    try {
      is_plain_sample(query) ? run_sample(query, state) : run_batches(query, state);
    } catch (const ArgumentError& error) {
      fail("{}: {}: {}", query.operation, info.name, error.what());
    } catch (const Error& error) {
      std::string given;
      for (const ConstView& input : state.inputs) given += ' ' + to_string(input);
      fail<Error>("{}: {}: the model failed on{}: {}", query.operation, info.name, given,
                  error.what());
    }
  }

 private:
  /// What belongs to the one call that has the slot.
  struct alignas(64) Slot {
    surrogate::Description fields;
    std::vector<ConstView> inputs;
    std::vector<std::vector<std::byte>> buffers;
  };

  static Binding binding_at(const std::vector<Binding>& bindings, std::size_t i) {
    return bindings.empty() ? Binding{} : bindings[i];
  }

  template <class Entry>
  static void fit(std::vector<Field>& fields, const std::vector<Binding>& bindings,
                  std::span<const Entry> arrays) {
    if (bindings.empty()) fields.resize(arrays.size());
    for (std::size_t i = 0; i < std::min(fields.size(), arrays.size()); ++i) {
      if (fields[i].name.empty()) fields[i].name = fmt::format("output{}", i);
      const Binding binding = binding_at(bindings, i);
      const Layout& array = arrays[i].view;
      if (!binding.has_shape) fields[i].shape = sample_shape(array, arrays[i].sample_dim);
      if (!binding.dtype)
        fields[i].dtype = is_floating(array.dtype()) ? array.dtype() : DType::int64;
    }
  }

  DType input_dtype(std::size_t i, DType given) const {
    if (inputs_[i].dtype) return *inputs_[i].dtype;
    if (is_floating(given)) return model_->real_dtype.value_or(given);
    return given == DType::boolean ? given : DType::int64;
  }

  /// Whether a conversion could change an index or a count.
  static bool may_lose_integers(DType to, DType from) {
    return is_integer(to) && to != from && !(to == DType::int64 && from <= DType::uint32);
  }

  bool is_plain_sample(const Query& query) const {
    if (query.samples > 1 || batch_ > 1 || query.input_gradients != nullptr) return false;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Layout& array = query.inputs.all()[i].view;
      if (!array.is_contiguous()) return false;
      if (may_lose_integers(input_dtype(i, array.dtype()), array.dtype())) return false;
    }
    return std::ranges::all_of(query.outputs.all(),
                               [](const auto& array) { return array.view.is_contiguous(); });
  }

  /// A solver's loop over columns comes here, so it makes no tensors.
  void run_sample(const Query& query, Slot& state) const {
    state.buffers.resize(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const ConstView& array = query.inputs.all()[i].view;
      const Layout layout(input_dtype(i, array.dtype()),
                          model_shape(state.fields.inputs[i].shape, inputs_[i].batch_axis, 1));
      state.buffers[i].resize(layout.nbytes());
      void* const buffer = state.buffers[i].data();
      convert(buffer, layout.dtype(), array.data(), array.dtype(), array.numel());
      state.inputs.emplace_back(buffer, layout);
    }
    const auto take_outputs = [&](Arrays results) {
      check_results(query, state.fields.outputs, results, 1);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const View& array = query.outputs.all()[i].view;
        convert(array.data(), array.dtype(), results[i].data(), results[i].dtype(), array.numel());
      }
    };
    model_->run(state.inputs, std::cref(take_outputs));
  }

  void run_batches(const Query& query, Slot& state) const {
    const std::int64_t batch = batch_for(query.samples);
    const surrogate::Description& fields = state.fields;
    std::vector<Tensor> inputs(inputs_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = packed_input(i, fields.inputs[i], query.inputs.all()[i], batch);
    }
    // The caller's arrays are written last, so they may lie over the inputs.
    std::vector<Tensor> outputs = staging_for(fields.outputs, query.outputs, query.samples);
    std::vector<Tensor> gradients;
    for (std::int64_t first = 0; first < query.samples; first += batch) {
      const std::int64_t count = std::min(batch, query.samples - first);
      std::vector<Tensor> parts(inputs.size());
      state.inputs.clear();
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        state.inputs.push_back(batch_of(sample_range(inputs[i].view(), first, count),
                                        inputs_[i].batch_axis, batch, parts[i]));
      }
      const auto take_outputs = [&](Arrays results) {
        check_results(query, fields.outputs, results, batch);
        for (std::size_t i = 0; i < outputs.size(); ++i) {
          const Layout layout = batch_layout(results[i].dtype(), fields.outputs[i].shape,
                                             binding_at(outputs_, i).batch_axis, batch, count);
          copy_on_host(sample_range(outputs[i].mutable_view(), first, count),
                       {results[i].data(), layout});
        }
      };
      if (query.input_gradients == nullptr) {
        model_->run(state.inputs, std::cref(take_outputs));
      } else {
        gradients = differentiate(query, state, std::cref(take_outputs));
      }
    }
    write(fields.outputs, outputs, query.outputs);
    if (query.input_gradients != nullptr) write(fields.inputs, gradients, *query.input_gradients);
  }

  std::vector<Tensor> differentiate(const Query& query, const Slot& state,
                                    const LibraryModel::Receiver& take_outputs) const {
    std::vector<Tensor> seeds(state.fields.outputs.size());
    std::vector<ConstView> views(seeds.size());
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      seeds[i] = plain_scaler(state.fields.outputs[i], DType::float64)
                     .to_model(query.output_gradients->all()[i]);
      views[i] = seeds[i].view();
    }
    std::vector<Tensor> gradients =
        staging_for(state.fields.inputs, *query.input_gradients, query.samples);
    model_->differentiate(state.inputs, take_outputs, views, [&](Arrays results) {
      for (std::size_t i = 0; i < results.size(); ++i) {
        copy_on_host(gradients[i].mutable_view(), results[i]);
      }
    });
    return gradients;
  }

  /// How many samples the model gets at a time.
  std::int64_t batch_for(std::int64_t samples) const {
    if (batch_ == 0 || batch_ == samples) return samples;
    if (mixing_ == Mixing::never || (batch_ == 1 && mixing_ == Mixing::unknown)) return batch_;
    fail(
        "the call has {} samples, but the model was exported for exactly {}. It {} the samples of "
        "a batch, so a batch cannot be split or padded. Export it with a dynamic batch",
        samples, batch_, mixing_ == Mixing::certain ? "mixes" : "may mix");
  }

  Tensor packed_input(std::size_t i, const Field& field, const surrogate::Samples& array,
                      std::int64_t batch) const {
    const DType dtype = input_dtype(i, array.view.dtype());
    Tensor packed = plain_scaler(field, dtype).to_model(array);
    if (may_lose_integers(dtype, array.view.dtype()) &&
        packed.to_vector<double>() !=
            plain_scaler(field, DType::float64).to_model(array).to_vector<double>()) {
      fail("input '{}' is {} in the model, but its array has a value that is no {}", field.name,
           to_string(dtype), to_string(dtype));
    }
    if (inputs_[i].batch_axis != unbatched || batch == 1) return packed;
    const ConstView all = packed.view();
    const ConstView later = sample_range(all, 1, all.shape()[0] - 1);
    if (later.numel() > 0 && std::memcmp(all.data(), later.data(), later.nbytes()) != 0) {
      fail("input '{}' has no batch in the model, so it must be the same for every sample",
           field.name);
    }
    return packed;
  }

  /// The samples as the model takes them, in `storage` if they must move. The last is repeated to
  /// fill the batch, since zeros may be no valid input.
  static ConstView batch_of(const ConstView& samples, int axis, std::int64_t batch,
                            Tensor& storage) {
    const std::int64_t count = samples.shape()[0];
    const Shape field = without_axis(samples.shape(), 0);
    const Layout layout(samples.dtype(), model_shape(field, axis, batch));
    if (axis == unbatched || (axis == 0 && count == batch)) return {samples.data(), layout};
    storage = Tensor::empty(layout.shape(), layout.dtype());
    const auto first = [&](std::int64_t some) {
      return View(storage.mutable_view().data(),
                  batch_layout(layout.dtype(), field, axis, batch, some));
    };
    if (count < batch) copy_on_host(first(batch), sample_range(samples, count - 1, 1));
    copy_on_host(first(count), samples);
    return storage.view();
  }

  /// A result may have more or fewer extents of 1 than its array, since models squeeze.
  void check_results(const Query& query, const std::vector<Field>& fields, Arrays results,
                     std::int64_t batch) const {
    if (results.size() != fields.size()) {
      fail("there are {} output arrays, but the model gives {}", fields.size(), results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Shape wanted = model_shape(fields[i].shape, binding_at(outputs_, i).batch_axis, batch);
      if (!equal_but_for_ones(results[i].shape(), wanted) || is_complex(results[i].dtype())) {
        fail("output '{}' is {} for {} samples, but its array needs reals in the shape {}",
             fields[i].name, to_string(results[i]), batch, to_string(wanted));
      }
      if (query.outputs.all().empty()) continue;
      const DType dtype = query.outputs.all()[i].view.dtype();
      if (!is_floating(dtype) && !fits_in(dtype, results[i])) {
        fail("output '{}' is {}, which its array of {} cannot hold", fields[i].name,
             to_string(results[i]), to_string(dtype));
      }
    }
  }

  static bool fits_in(DType integer, const ConstView& result) {
    if (is_floating(result.dtype())) return false;
    if (integer == result.dtype()) return true;
    const Tensor narrow = Tensor::empty(result.shape(), integer);
    const Tensor wide = Tensor::empty(result.shape(), DType::float64);
    copy_on_host(narrow.mutable_view(), result);
    copy_on_host(wide.mutable_view(), result);
    return narrow.to_vector<double>() == wide.to_vector<double>();
  }

  static std::vector<Tensor> staging_for(const std::vector<Field>& fields,
                                         const surrogate::MutableFields& arrays,
                                         std::int64_t samples) {
    std::vector<Tensor> tensors(arrays.all().size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i] =
          Tensor::empty(with_samples(samples, fields[i].shape), arrays.all()[i].view.dtype());
    }
    return tensors;
  }

  static void write(const std::vector<Field>& fields, const std::vector<Tensor>& values,
                    const surrogate::MutableFields& arrays) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      plain_scaler(fields[i], values[i].dtype()).from_model(values[i], arrays.all()[i]);
    }
  }

  std::unique_ptr<LibraryModel> model_;
  Mixing mixing_;
  std::int64_t batch_ = 0;
  std::vector<Binding> inputs_;
  std::vector<Binding> outputs_;
  mutable std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<PredictionEngine> make_library_engine(std::unique_ptr<LibraryModel> model,
                                                      surrogate::EngineInfo info, Mixing mixing,
                                                      std::size_t slots) {
  return std::make_unique<LibraryEngine>(std::move(model), std::move(info), mixing, slots);
}

}  // namespace cohort::detail::surrogate
