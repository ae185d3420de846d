#include "comm/staging.hpp"

#include "comm/gpu/lane.hpp"
#include "core/copy.hpp"
#include "core/report.hpp"

namespace cohort::detail {

void check_array(Name name, const Layout& layout, const void* data, Access access) {
  if (data == nullptr && layout.numel() > 0) {
    fail("{}: the view of {} has a null pointer", name.text, to_string(layout));
  }
  if (!layout.is_contiguous() && access != Access::read && overlaps_itself(layout)) {
    fail("{}: cannot write to {} with strides {}, whose elements overlap", name.text,
         to_string(layout), to_string(layout.strides()));
  }
}

void Staging::open(Name name, const Layout& layout, const void* data, Device device,
                   Access access) {
  check_array(name, layout, data, access);
  if (trace::is_on()) [[unlikely]]
    trace::count_bytes(layout.nbytes());
  device_ = device;
  if (layout.is_contiguous()) {
    bytes_ = bytes_at(data, layout.nbytes());
    return;
  }
  make_copy(layout.nbytes());
  if (access != Access::write) {
    copy(View(bytes_.data(), Layout(layout.dtype(), layout.shape()), device_, stream_),
         ConstView(data, layout, device_, stream_));
  }
  if (access != Access::read) {
    strided_ = &layout;
    destination_ = const_cast<void*>(data);
  }
}

void Staging::make_copy(std::size_t bytes) {
  if (device_ != Device::cpu && stream_ == Stream()) stream_ = lane().main();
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

void Staging::unpack_copy() const {
  copy(View(destination_, *strided_, device_, stream_),
       ConstView(bytes_.data(), Layout(strided_->dtype(), strided_->shape()), device_, stream_));
}

void ListStaging::open(Name name, const ArgumentList& arrays, Access access) {
  if (arrays.error()) std::rethrow_exception(arrays.error());
  host_pieces_.reserve(arrays.views().size());
  for (const View& view : arrays.views()) {
    Staging staging;
    staging.open(name, view, view.data(), view.device(), access);
    (view.device() == Device::cpu ? host_pieces_ : gpu_pieces_).push_back(staging.bytes());
    if (!view.is_contiguous()) strided_.push_back(std::move(staging));
  }
}

Device device_of(const ArgumentList& arrays) noexcept {
  const auto on_gpu = [](const View& view) { return view.device() != Device::cpu; };
  return std::ranges::any_of(arrays.views(), on_gpu) ? Device::cuda : Device::cpu;
}

std::uint64_t hash_list(const ArgumentList& arrays) noexcept {
  Hash hash;
  for (const View& view : arrays.views()) {
    const std::uint64_t kind = 2 * static_cast<int>(view.dtype()) + static_cast<int>(view.device());
    hash.add(static_cast<std::uint64_t>(view.numel()) * 2 * dtype_count + kind);
  }
  return hash.value();
}

std::string describe_list(const ArgumentList& arrays) {
  std::string text;
  std::size_t index = 0;
  for (const View& view : arrays.views()) {
    text += fmt::format("\narray {}: {}{}", index++, to_string(view),
                        view.device() == Device::cpu ? "" : " on a GPU");
  }
  return text;
}

}  // namespace cohort::detail
