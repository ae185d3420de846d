#include "comm/engine/staging.hpp"

#include "comm/transport/gpu/streams.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::comm {
namespace {

/// Has an `ArgumentError` say which array of a list it is about.
[[noreturn]] void rethrow_for_array(const std::exception_ptr& error,
                                    std::optional<std::size_t> index) {
  try {
    std::rethrow_exception(error);
  } catch (const ArgumentError& invalid) {
    if (!index) throw;
    fail("{} (array {} of the list)", invalid.what(), *index);
  }
}

}  // namespace

void check_array(Name name, const Layout& layout, const void* data, Access access) {
  if (data == nullptr && layout.numel() > 0) {
    fail("{}: the view of {} has a null pointer", name.text, to_string(layout));
  }
  if (!layout.is_contiguous() && access != Access::read && overlaps_itself(layout)) {
    fail("{}: cannot write to {} with strides {}, whose elements overlap", name.text,
         to_string(layout), to_string(layout.strides()));
  }
}

void Staging::open_strided(const Layout& layout, const void* data, Access access) {
  make_copy(layout.nbytes());
  if (access != Access::write) {
    gpu::copy(View(bytes_.data(), Layout(layout.dtype(), layout.shape()), device_, stream_),
              ConstView(data, layout, device_, stream_));
  }
  if (access != Access::read) {
    strided_ = &layout;
    destination_ = const_cast<void*>(data);
  }
}

void Staging::make_copy(std::size_t bytes) {
  if (device_ != Device::cpu && stream_ == Stream()) stream_ = comm_streams().main();
  copy_ = device_ == Device::cpu ? host_pool().allocate(bytes) : gpu::allocate(bytes, stream_);
  bytes_ = {copy_.data.get(), bytes};
}

void Staging::detach() {
  const Bytes original = bytes_;
  const Block earlier = copy_;
  make_copy(original.size());
  if (device_ == Device::cpu) return copy_bytes(bytes_.data(), original.data(), original.size());
  gpu::copy_bytes(bytes_.data(), original.data(), original.size(), stream_);
}

void Staging::detach_for_update(const View& array) {
  detach();
  strided_ = &array;
  destination_ = array.data();
}

void Staging::unpack_copy() const {
  gpu::copy(
      View(destination_, *strided_, device_, stream_),
      ConstView(bytes_.data(), Layout(strided_->dtype(), strided_->shape()), device_, stream_));
}

void ListStaging::open(Name name, const ArgumentList& arrays, Access access,
                       const Overlaps& overlaps) {
  const std::span<const View> views = arrays.views();
  if (arrays.error()) rethrow_for_array(arrays.error(), arrays.error_index());
  host_pieces_.reserve(views.size());
  const bool any_overlap = !overlaps.empty();
  for (std::size_t index = 0; index < views.size(); ++index) {
    const View& view = views[index];
    Staging staging;
    try {
      staging.open(name, view, view.data(), view.device(), access);
    } catch (const ArgumentError&) {
      rethrow_for_array(std::current_exception(), index);
    }
    const bool overlaps_another = any_overlap && overlaps.contains(index);
    if (overlaps_another && view.is_contiguous()) staging.detach_for_update(view);
    (view.device() == Device::cpu ? host_pieces_ : gpu_pieces_).push_back(staging.bytes());
    if (overlaps_another || !view.is_contiguous()) copies_.push_back(std::move(staging));
  }
}

ListSummary::ListSummary(const ArgumentList& arrays) {
  const std::span<const View> views = arrays.views();
  Hash sizes;
  for (const View& view : views) {
    const std::uint64_t kind = 2 * static_cast<int>(view.dtype()) + static_cast<int>(view.device());
    sizes.add(static_cast<std::uint64_t>(view.numel()) * 2 * dtype_count + kind);
    if (view.device() != Device::cpu) device = view.device();
    const ShapeKey key = shape_key(view);
    if (key != CheckRecord::any_shape) shapes = hash_of(shapes, &view - views.data(), key);
  }
  hash = sizes.value();
}

std::string describe_list(const ArgumentList& arrays, const Overlaps& overlaps) {
  std::string text;
  std::size_t index = 0;
  for (const View& view : arrays.views()) {
    text += fmt::format("\narray {}: {}{}", index, to_string(view),
                        view.device() == Device::cpu ? "" : " on a GPU");
    if (const auto found = overlaps.find(index++); found != overlaps.end()) {
      text += fmt::format(" at byte {} of array {}", found->second.offset, found->second.other);
    }
  }
  return text;
}

Task compare_shapes(Channel& channel, Name name, std::span<const View> arrays) {
  // Each array's largest key, and its smallest as a complement. A flat array gives 0 for both,
  // which the maximum ignores.
  std::vector<ShapeKey> bounds;
  for (const View& array : arrays) {
    const ShapeKey key = shape_key(array);
    bounds.push_back(key);
    bounds.push_back(key == CheckRecord::any_shape ? key : ~key);
  }
  const Reduction maximum{dtype_of<ShapeKey>, ReduceOp::max};
  const Bytes bytes = bytes_at(bounds.data(), bounds.size() * sizeof(ShapeKey));
  co_await channel.backend().all_reduce(bytes, maximum, 1);

  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const ShapeKey largest = bounds[2 * index];
    if (largest == CheckRecord::any_shape || largest == ~bounds[2 * index + 1]) continue;
    CollectiveCheck check(channel, name);
    check.record.set_shape(shape_key(arrays[index]));
    co_await check.compare(
        [&] { return fmt::format("array {}: {}", index, to_string(arrays[index])); });
  }
}

}  // namespace cohort::detail::comm
