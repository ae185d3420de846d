#include "comm/staging.hpp"

#include "core/copy.hpp"
#include "core/report.hpp"

namespace cohort::detail {

void Staging::open(Name name, const Layout& layout, const void* data, Device device,
                   Access access) {
  require_host(device, name.text);
  if (data == nullptr && layout.numel() > 0) {
    fail("{}: the view of {} has a null pointer", name.text, to_string(layout));
  }
  if (layout.is_contiguous()) {
    bytes_ = bytes_at(data, layout.nbytes());
    return;
  }
  if (access != Access::read && overlaps_itself(layout)) {
    fail("{}: cannot write to {} with strides {}, whose elements overlap", name.text,
         to_string(layout), to_string(layout.strides()));
  }
  copy_ = host_pool().allocate(layout.nbytes());
  bytes_ = {copy_.data.get(), copy_.size};
  if (access != Access::write) pack(bytes_.data(), ConstView(data, layout));
  if (access != Access::read) {
    strided_ = &layout;
    destination_ = const_cast<void*>(data);
  }
}

void Staging::detach() {
  copy_ = host_pool().allocate(bytes_.size());
  copy_bytes(copy_.data.get(), bytes_.data(), bytes_.size());
  bytes_ = {copy_.data.get(), copy_.size};
}

void Staging::unpack_copy() const { unpack(View(destination_, *strided_), bytes_.data()); }

void ListStaging::open(Name name, const ArgumentList& arrays, Access access) {
  if (arrays.error()) std::rethrow_exception(arrays.error());
  pieces_.reserve(arrays.views().size());
  for (const View& view : arrays.views()) {
    Staging staging;
    staging.open(name, view, view.data(), view.device(), access);
    pieces_.push_back(staging.bytes());
    total_bytes_ += view.nbytes();
    if (!view.is_contiguous()) strided_.push_back(std::move(staging));
  }
}

std::uint64_t hash_list(const ArgumentList& arrays) noexcept {
  Hash hash;
  for (const View& view : arrays.views()) {
    hash.add(view.numel() * dtype_count + static_cast<int>(view.dtype()));
  }
  return hash.value();
}

std::string describe_list(const ArgumentList& arrays) {
  std::string text;
  std::size_t index = 0;
  for (const View& view : arrays.views()) {
    text += fmt::format("\narray {}: {}", index++, to_string(view));
  }
  return text;
}

}  // namespace cohort::detail
