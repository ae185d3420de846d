#include "gpu/copy.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "core/array/copy.hpp"
#include "gpu/copy_kernels.hpp"
#include "gpu/fault.hpp"
#include "gpu/gpu.hpp"
#include "gpu/map.hpp"

namespace cohort::detail::gpu {
namespace {

// CUDA may block in a copy with pageable memory, so transfers go through pinned chunks.
constexpr std::size_t chunk_bytes = std::size_t{8} << 20;

/// A larger upload waits for its earlier chunks, so as not to pin as much memory as it moves.
constexpr std::size_t most_bytes_in_flight = std::size_t{512} << 20;

void upload(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) {
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    if (done > 0 && done % most_bytes_in_flight == 0) synchronize(stream);
    const Block stage = allocate_pinned(std::min(chunk_bytes, bytes - done));
    std::memcpy(stage.data.get(), from + done, stage.size);
    record_use(stage, stream);
    copy_bytes(to + done, stage.data.get(), stage.size, stream);
  }
}

void download(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) {
  const Block stage = allocate_pinned(std::min(chunk_bytes, bytes));
  record_use(stage, stream);
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    const std::size_t size = std::min(chunk_bytes, bytes - done);
    copy_bytes(stage.data.get(), from + done, size, stream);
    await_results(stream);
    std::memcpy(to + done, stage.data.get(), size);
  }
}

/// A packed array with `layout`'s dtype and shape, on the device and stream of `place`.
struct Temporary {
  Temporary(const Layout& layout, const ConstView& place)
      : block(place.device() == Device::cpu ? host_pool().allocate(layout.nbytes())
                                            : allocate(layout.nbytes(), place.stream())),
        view(block.data.get(), Layout(layout.dtype(), layout.shape()), place.device(),
             place.stream()) {}

  Block block;
  View view;
};

bool is_flat(const Layout& to, const Layout& from) {
  return to.is_contiguous() && from.is_contiguous() && to.numel() == from.numel();
}

bool is_bytewise(const Layout& to, const Layout& from) {
  return is_flat(to, from) && to.dtype() == from.dtype();
}

Pairwise pair_of(DType to, DType from) { return {ElementType(to), ElementType(from)}; }

void copy_across(const View& to, const ConstView& from) {
  if (!from.is_contiguous()) {
    const Temporary packed(from, from);
    copy(packed.view, from);
    return copy_across(to, packed.view);
  }
  if (!is_bytewise(to, from)) {
    const Temporary landed(from, to);
    copy_across(landed.view, from);
    return copy(to, landed.view);
  }
  auto* destination = static_cast<std::byte*>(to.data());
  const auto* source = static_cast<const std::byte*>(from.data());
  if (to.device() == Device::cuda) return upload(destination, source, to.nbytes(), to.stream());
  download(destination, source, to.nbytes(), from.stream());
}

ContiguousOperands run_of(const ArrayCopy& transfer) {
  return {{static_cast<std::byte*>(transfer.to.data()),
           static_cast<std::byte*>(const_cast<void*>(transfer.from.data()))},
          transfer.to.numel()};
}

/// Copies of plain bytes, by the widest word that suits each.
class ByteCopies {
 public:
  void add(const ArrayCopy& transfer) {
    ContiguousOperands run = run_of(transfer);
    if (run.data[0] == run.data[1]) return;
    const std::size_t bytes = transfer.to.nbytes();
    const std::size_t bits = reinterpret_cast<std::uintptr_t>(run.data[0]) |
                             reinterpret_cast<std::uintptr_t>(run.data[1]) | bytes;
    const std::size_t level = bits % 16 == 0 ? 2 : bits % 4 == 0 ? 1 : 0;
    run.count = static_cast<std::int64_t>(bytes >> (2 * level));
    runs_[level].push_back(run);
  }

  void launch(Stream stream) const {
    MultiMap<MoveWord<1>>::run(stream, runs_[0], {});
    MultiMap<MoveWord<4>>::run(stream, runs_[1], {});
    MultiMap<MoveWord<16>>::run(stream, runs_[2], {});
  }

 private:
  std::array<std::vector<ContiguousOperands>, 3> runs_;
};

void check(const ArrayCopy& transfer, bool scales) {
  const auto& [to, from] = transfer;
  if (to.device() != Device::cuda || from.device() != Device::cuda) {
    fail("copy_all: {} and {} must both be on cuda", to_string(to), to_string(from));
  }
  if (!is_flat(to, from) && to.shape() != from.shape()) {
    fail("copy_all: {} does not fit {}", to_string(from), to_string(to));
  }
  if (scales && !(is_floating(to.dtype()) && is_floating(from.dtype()))) {
    fail("copy_all: cannot scale {} into {}", to_string(from), to_string(to));
  }
}

}  // namespace

void copy_on_device(const View& to, const ConstView& from) {
  if (to.numel() == 0) return;
  if (to.device() != from.device()) return copy_across(to, from);
  const std::array<ConstView, 2> views{to, from};
  if (!is_bytewise(to, from)) return map_on_device(Cast{pair_of(to.dtype(), from.dtype())}, views);
  if (to.data() == from.data()) return;
  const Joined joined(views);
  copy_bytes(to.data(), from.data(), to.nbytes(), joined.stream());
}

void fill_on_device(const View& to, double value) {
  Fill body{ElementType(to.dtype()), {}};
  convert(body.value, to.dtype(), &value, DType::float64, 1);
  map_on_device(body, std::array<ConstView, 1>{to});
}

View bytes_of(const Block& block) {
  const View bytes(block.data.get(), {block.size});
  if (block.device == Device::cpu) return bytes;
  record_use(block, cuda::current_stream());
  return bytes.on(block.device, cuda::current_stream());
}

void copy_all(Stream stream, std::span<const ArrayCopy> transfers, const Scaling& scaling) {
  const bool scales = scaling.scale != 1 || scaling.kept != 0 || scaling.device_scale != nullptr;
  for (const ArrayCopy& transfer : transfers) check(transfer, scales);
  const auto with_body = [&](DType to, DType from, const auto& launch) {
    if (!scales) return launch(Cast{pair_of(to, from)});
    launch(ScaledCast{pair_of(to, from), scaling.scale, scaling.kept, scaling.device_scale});
  };

  ByteCopies byte_copies;
  std::map<std::pair<DType, DType>, std::vector<ContiguousOperands>> casts;
  for (const ArrayCopy& transfer : transfers) {
    const DType to = transfer.to.dtype();
    const DType from = transfer.from.dtype();
    if (!is_flat(transfer.to, transfer.from)) {
      const Walk walk = plan_walk(std::array<ConstView, 2>{transfer.to, transfer.from});
      with_body(to, from,
                [&]<class Body>(const Body& body) { Map<Body>::run(stream, walk, body); });
    } else if (to == from && !scales) {
      byte_copies.add(transfer);
    } else {
      casts[{to, from}].push_back(run_of(transfer));
    }
  }
  byte_copies.launch(stream);
  for (const auto& group : casts) {
    with_body(group.first.first, group.first.second, [&]<class Body>(const Body& body) {
      MultiMap<Body>::run(stream, group.second, body);
    });
  }
}

}  // namespace cohort::detail::gpu
