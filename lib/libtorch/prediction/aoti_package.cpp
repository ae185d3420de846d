// Runs a package that AOTInductor compiled in a predictor.

#include <torch/version.h>

#include "libtorch/prediction/arrays.hpp"
#include "libtorch/startup.hpp"

// Earlier releases have another format, or no loader.
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 8

#include <charconv>
#include <sstream>

#include <c10/core/InferenceMode.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

namespace cohort::detail::libtorch {
namespace {

using surrogate::open_extent;

/// What the compiled code assumes of one dimension of an input.
struct CompiledDimension {
  std::int64_t extent = open_extent;
  std::int64_t least = 1;
  std::int64_t most = INT64_MAX;
  std::optional<std::int64_t> stride{};
};

struct CompiledInput {
  std::optional<DType> dtype;
  std::vector<CompiledDimension> dims;
};

std::optional<std::int64_t> number_after(std::string_view line, std::string_view marker) {
  const std::size_t start = line.find(marker);
  std::int64_t number = 0;
  if (start == line.npos ||
      std::from_chars(line.data() + start + marker.size(), line.data() + line.size(), number).ec !=
          std::errc()) {
    return {};
  }
  return number;
}

std::optional<DType> dtype_named_in(std::string_view line) {
  for (int i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    const std::string name = dtype == DType::boolean ? "bool" : to_string(dtype);
    if (line.find("_expected_dtype = aoti_torch_dtype_" + name + '(') != line.npos) return dtype;
  }
  return {};
}

void read_check(std::string_view line, CompiledInput& input) {
  if (!input.dtype) input.dtype = dtype_named_in(line);
  const auto size_axis = number_after(line, "_size[");
  const auto axis = size_axis ? size_axis : number_after(line, "_stride[");
  if (line.find("if (") == line.npos || !axis) return;
  if (*axis < 0 || *axis >= Dims::capacity) fail("an input has over {} dimensions", Dims::capacity);
  if (*axis >= std::ssize(input.dims)) input.dims.resize(*axis + 1);
  CompiledDimension& dim = input.dims[*axis];
  if (const auto equal = number_after(line, "if (")) {
    if (size_axis) dim.extent = *equal;
    if (!size_axis) dim.stride = equal;
  }
  // torch.export reasons as if every extent were at least 2, but itself accepts 1.
  if (const auto least = number_after(line, "] < "); least && *least > 2) dim.least = *least;
  dim.most = number_after(line, "] > ").value_or(dim.most);
}

/// The compiled code reads out of bounds if an input differs from what it was compiled for, and
/// the loader does not say what that was. The only record is the optional checks in its source.
std::vector<CompiledInput> compiled_inputs(const std::filesystem::path& path) {
  caffe2::serialize::PyTorchStreamReader archive(path.string());
  std::vector<CompiledInput> inputs;
  for (const std::string& name : archive.getAllRecords()) {
    if (!name.starts_with("data/aotinductor/model/") || !name.ends_with(".wrapper.cpp")) continue;
    const auto [data, size] = archive.getRecord(name);
    std::istringstream source(std::string(static_cast<const char*>(data.get()), size));
    for (std::string line; std::getline(source, line);) {
      if (line.find("static void check_input_") != line.npos) inputs.emplace_back();
      if (inputs.empty()) continue;
      if (line.find("_check_aoti_runtime_check_inputs_env") != line.npos) break;
      read_check(line, inputs.back());
    }
  }
  const auto has_dtype = [](const CompiledInput& input) { return input.dtype.has_value(); };
  if (inputs.empty() || !std::ranges::all_of(inputs, has_dtype)) {
    fail(
        "the AOTInductor package does not record the inputs of a model named 'model'. Make it with "
        "torch._inductor.aoti_compile_and_package of PyTorch {}",
        TORCH_VERSION);
  }
  return inputs;
}

class AotiPackage final : public surrogate::LibraryModel {
 public:
  AotiPackage(const std::filesystem::path& path, std::size_t threads)
      : compiled_(compiled_inputs(path)),
        loader_(path.string(), "model", /*run_single_threaded=*/false, threads) {
    if (const std::string device = loader_.get_metadata()["AOTI_DEVICE_KEY"]; device != "cpu") {
      fail("the AOTInductor package is for '{}', but a predictor runs on the CPU", device);
    }
    int ragged = 0;
    for (const CompiledInput& input : compiled_) {
      Shape shape;
      for (const CompiledDimension& dim : input.dims) shape.push_back(dim.extent);
      ragged += std::ranges::count(shape, open_extent) > 1 ? 1 : 0;
      inputs.push_back({fmt::format("input{}", inputs.size()), input.dtype, shape});
    }
    if (ragged > 1) {
      fail(
          "several inputs have dynamic extents besides the batch, and an AOTInductor package does "
          "not record which must be equal. Export it with those extents fixed");
    }
    // The tree of the results has a null type at each leaf.
    const std::string tree = loader_.get_call_spec().at(1);
    constexpr std::string_view leaf = R"("type": null)";
    for (std::size_t place = tree.find(leaf); place != tree.npos;
         place = tree.find(leaf, place + 1)) {
      outputs.push_back({fmt::format("output{}", outputs.size())});
    }
  }

  void run(Arrays arrays, const Receiver& take_outputs) const override {
    reported<Error>("", [&] {
      const c10::InferenceMode inference;
      Tensors tensors(arrays.size());
      for (std::size_t i = 0; i < arrays.size(); ++i) tensors[i] = as_compiled(i, arrays[i]);
      deliver(loader_.boxed_run(std::move(tensors)), take_outputs);
    });
  }

 private:
  at::Tensor as_compiled(std::size_t index, const ConstView& array) const {
    const std::vector<CompiledDimension>& dims = compiled_[index].dims;
    const auto refuse = [&](const std::string& need) {
      fail("input '{}' is {} with its batch, but the package was compiled for {}",
           inputs[index].name, to_string(array), need);
    };
    if (array.ndim() != std::ssize(dims)) refuse(fmt::format("{} dimensions", dims.size()));
    for (int axis = 0; axis < array.ndim(); ++axis) {
      const CompiledDimension& dim = dims[axis];
      const std::int64_t extent = array.shape()[axis];
      if (dim.extent != open_extent && extent != dim.extent) {
        refuse(fmt::format("an extent of {} in dimension {}", dim.extent, axis));
      }
      if (extent < dim.least || extent > dim.most) {
        refuse(fmt::format("extents from {} to {} in dimension {}", dim.least, dim.most, axis));
      }
      if (extent > 1 && dim.stride && *dim.stride != array.strides()[axis]) {
        refuse("an example that was not contiguous. Export it with a contiguous one");
      }
    }
    return tensor_copy(array);
  }

  std::vector<CompiledInput> compiled_;
  /// It has a runner for each thread, and they share the weights.
  mutable torch::inductor::AOTIModelPackageLoader loader_;
};

std::unique_ptr<surrogate::LibraryModel> open_package(const std::filesystem::path& path,
                                                      std::size_t threads) {
  return reported<IoError>("LibTorch " TORCH_VERSION " cannot load this AOTInductor package: ",
                           [&] { return std::make_unique<AotiPackage>(path, threads); });
}

}  // namespace
}  // namespace cohort::detail::libtorch

#else

namespace cohort::detail::libtorch {
namespace {

std::unique_ptr<surrogate::LibraryModel> open_package(const std::filesystem::path& /*path*/,
                                                      std::size_t /*threads*/) {
  fail("it is an AOTInductor package, which needs LibTorch 2.8 or later, not {}", TORCH_VERSION);
}

}  // namespace
}  // namespace cohort::detail::libtorch

#endif

void cohort::detail::libtorch::add_aoti_packages() {
  surrogate::register_library(surrogate::FileFormat::aoti_package, open_package);
}
