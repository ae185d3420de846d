#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include <cohort/core/as_view.hpp>
#include <cohort/core/error.hpp>
#include <cohort/core/view.hpp>
#include <cohort/tensor/random.hpp>
#include <cohort/tensor/storage.hpp>

namespace cohort {

namespace detail::tensor {
struct TensorAccess;
}  // namespace detail::tensor

namespace detail {

/// Where the autograd layer keeps its state. This layer never looks inside.
struct AutogradSlot {
  virtual ~AutogradSlot() = default;
};

struct TensorData {
  std::shared_ptr<Storage> storage;
  std::int64_t offset = 0;  ///< In bytes.
  Layout layout;
  std::shared_ptr<AutogradSlot> autograd;
  /// How many of the storage's collective writes came before this tensor got its values.
  std::uint64_t earlier_writes = 0;
};

}  // namespace detail

/// Options of `Tensor::wrap`.
struct WrapOptions {
  /// Cohort cannot see writes to borrowed memory, so it copies any that backward will need. Turn
  /// this off to promise that the memory stays as it is from each forward pass to its backward.
  bool copy_when_saved = true;
};

/// Options of `Tensor::backward`.
struct BackwardOptions {
  /// Keeps the saved values, so that another pass can run through the same graph.
  bool retain_graph = false;
};

/// A shared handle to an array: copies refer to the same elements and the same gradient.
/// A default-constructed tensor is undefined, and using it throws `StateError`.
class Tensor {
 public:
  Tensor() = default;

  /// A tensor over existing storage, starting `offset` bytes in. It must lie within the storage.
  Tensor(std::shared_ptr<Storage> storage, const Layout& layout, std::int64_t offset = 0);

  /// Uninitialised elements.
  static Tensor empty(const Shape& shape, DType dtype = DType::float32,
                      Allocator& allocator = host_pool());
  static Tensor empty(const Shape& shape, DType dtype, Device device) {
    return empty(shape, dtype, default_allocator(device));
  }

  static Tensor zeros(const Shape& shape, DType dtype = DType::float32,
                      Device device = Device::cpu);
  static Tensor ones(const Shape& shape, DType dtype = DType::float32, Device device = Device::cpu);
  static Tensor full(const Shape& shape, double value, DType dtype = DType::float32,
                     Device device = Device::cpu);

  /// 0, 1, ..., `count` - 1.
  static Tensor arange(std::int64_t count, DType dtype = DType::int64, Device device = Device::cpu);

  // A generator gives the same numbers on every device.

  /// Standard normal numbers, in float32 or float64.
  static Tensor randn(const Shape& shape, DType dtype, Device device,
                      Generator& generator = default_generator());
  static Tensor randn(const Shape& shape, DType dtype = DType::float32,
                      Generator& generator = default_generator()) {
    return randn(shape, dtype, Device::cpu, generator);
  }

  /// Numbers uniform in [0, 1).
  static Tensor rand(const Shape& shape, DType dtype, Device device,
                     Generator& generator = default_generator());
  static Tensor rand(const Shape& shape, DType dtype = DType::float32,
                     Generator& generator = default_generator()) {
    return rand(shape, dtype, Device::cpu, generator);
  }

  /// Numbers uniform between `low` and `high`.
  static Tensor uniform(const Shape& shape, double low, double high, DType dtype, Device device,
                        Generator& generator = default_generator());
  static Tensor uniform(const Shape& shape, double low, double high, DType dtype = DType::float32,
                        Generator& generator = default_generator()) {
    return uniform(shape, low, high, dtype, Device::cpu, generator);
  }

  /// Copies anything viewable, keeping its dtype, shape and device.
  template <Viewable Array>
  static Tensor from(const Array& values) {
    const ConstView view = as_view(values);
    return copy_of(view, view.shape());
  }

  /// Copies anything viewable into a shape with as many elements.
  template <Viewable Array>
  static Tensor from(const Array& values, const Shape& shape) {
    return copy_of(as_view(values), shape);
  }

  template <Element T>
  static Tensor from(std::initializer_list<T> values) {
    return from(values, {values.size()});
  }

  template <Element T>
  static Tensor from(std::initializer_list<T> values, const Shape& shape) {
    return copy_of(as_view(values), shape);
  }

  /// Uses the caller's memory without copying. It must outlive the tensor. On a GPU, the current
  /// stream waits for the view's, and the memory must also outlive the work queued on it.
  static Tensor wrap(const View& view, const WrapOptions& options = {});

  bool defined() const noexcept { return data_ != nullptr; }
  const Layout& layout() const { return impl().layout; }
  DType dtype() const { return layout().dtype(); }
  const Shape& shape() const { return layout().shape(); }
  int ndim() const { return layout().ndim(); }
  std::int64_t numel() const { return layout().numel(); }
  bool is_contiguous() const { return layout().is_contiguous(); }
  Device device() const { return storage()->block().device; }
  const std::shared_ptr<Storage>& storage() const { return impl().storage; }

  /// The extent of one dimension. Negative dimensions count from the end.
  std::int64_t size(int dim) const;

  /// Whether both handles refer to one tensor.
  bool is(const Tensor& other) const noexcept { return data_ == other.data_; }

  /// The elements, which the view follows if the storage moves. It does not keep them alive. On a
  /// GPU it has the current stream.
  ConstView view() const;

  /// The same for writing. It counts as a write, so backward refuses a value saved earlier.
  View mutable_view() const;

  // These two wait for a GPU, and throw any error that its kernels have left.

  /// The only element, converted to `T`.
  template <Element T = double>
  T item() const {
    T value{};
    read_into(View(&value, {1}));
    return value;
  }

  /// The elements in row-major order, converted to `T`.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      const auto flags = std::make_unique<bool[]>(static_cast<std::size_t>(numel()));
      read_into(View(flags.get(), {numel()}));
      return {flags.get(), flags.get() + numel()};
    } else {
      std::vector<T> values(static_cast<std::size_t>(numel()));
      read_into(as_view(values));
      return values;
    }
  }

  // These act on the values alone: autograd does not record them. If they overwrite the result of a
  // recorded operation, outside `NoGrad`, a backward pass that reaches that result throws.

  /// Overwrites the elements with `source`, broadcast and converted. It may be on another device.
  template <Viewable Array>
  void copy_from(const Array& source) const {
    write_from(as_view(source));
  }
  void fill(double value) const;

  /// A contiguous copy with storage of its own and no history.
  Tensor clone() const;

  /// The same elements with no history.
  Tensor detach() const;

  // The autograd layer defines these.

  /// This tensor if it is on `device`, and otherwise a contiguous copy there, through which
  /// gradients flow back. Moving to a GPU does not wait for it; moving to the host does.
  Tensor to(Device device) const;

  /// Makes backward passes compute, or stop computing, this tensor's gradient, and returns the
  /// same handle. The tensor must be a leaf: one that no recorded operation produced.
  Tensor set_requires_grad(bool required = true) const;

  /// Whether this is a leaf that asked for a gradient, or was computed from one.
  bool requires_grad() const;

  /// A leaf's accumulated gradient, or an undefined tensor if it has none. A dense gradient is
  /// shared with the leaf; a sparse one comes as a dense copy.
  Tensor grad() const;

  /// Adds the gradient of this single value to each leaf that it was computed from.
  void backward(const BackwardOptions& options = {}) const;

  /// The same for any shape, starting from `seed` as this tensor's own gradient.
  void backward(const Tensor& seed, const BackwardOptions& options = {}) const;

 private:
  friend struct detail::tensor::TensorAccess;

  detail::TensorData& impl() const {
    if (!data_) throw_undefined();
    return *data_;
  }

  [[noreturn]] static void throw_undefined();
  static Tensor copy_of(const ConstView& values, const Shape& shape);
  void read_into(const View& values) const;
  void write_from(const ConstView& values) const;

  std::shared_ptr<detail::TensorData> data_;
};

namespace detail {

// What the collectives need of the autograd layer, which defines these.

/// Whether an operation on this tensor would be recorded now.
bool is_recorded(const Tensor& input);

/// Whether it would, and the tensor is no leaf.
bool is_recorded_result(const Tensor& input);

/// Has a backward pass throw if it would need the gradient of this write.
void note_unrecorded_write(const Tensor& output, const UnrecordedWrite& write);

}  // namespace detail

/// As in "float32[2, 2] [[1, 2], [3, 4.5]]", for people to read. Past 1,000 elements, it shows only
/// the first and last three indices of each dimension. This waits for a GPU.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

template <>
struct ViewAdapter<Tensor> {
  /// Gives the view that the caller asks for, so that only writers raise the version.
  struct Proxy {
    operator View() const { return tensor.mutable_view(); }
    operator ConstView() const { return tensor.view(); }
    const Tensor& tensor;
  };

  static Proxy view(const Tensor& tensor) { return {tensor}; }
};

/// Tensors in a fixed order, each with a name, as in a model's state.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

}  // namespace cohort
