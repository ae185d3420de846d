#include <cohort/comm/allocate_shared.hpp>

#include "comm/runtime/bootstrap.hpp"
#include "comm/transport/shm/shared_arrays.hpp"
#include "core/error/report.hpp"

namespace cohort {

using namespace detail;
using namespace detail::comm;

Tensor allocate_shared(const Group& group, const Shape& shape, DType dtype) {
  constexpr Name name = "allocate_shared";
  Channel& channel = channel_of(group);
  Layout layout;
  check_together(channel, name, to_string(dtype) + to_string(shape),
                 [&] { layout = Layout(dtype, shape); });

  // Whole pages each, so that a rank's part lies near its own core.
  const std::vector<int>& sharing = channel.topology().sharing;
  const std::size_t part = round_up(std::max<std::size_t>(layout.nbytes(), 1), 4096);
  Mapping mapping = map_together(channel, name, sharing, part * sharing.size());
  if (!mapping.segment) return Tensor::zeros(shape, dtype);

  const auto position = std::ranges::find(sharing, channel.rank()) - sharing.begin();
  const Block whole = register_shared(std::move(mapping.segment), mapping.id);
  return {std::make_shared<Storage>(whole.slice(position * part, layout.nbytes())), layout};
}

bool is_shared(const Tensor& tensor) {
  const Block& block = tensor.storage()->block();
  return find_shared({block.data.get(), block.size}).segment != 0;
}

}  // namespace cohort
