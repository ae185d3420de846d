#include "data_parallel/drift.hpp"

#include <cstring>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>

#include "core/hash.hpp"
#include "core/report.hpp"

namespace cohort::detail {

std::int64_t sample_parameters(const std::vector<Tensor>& parameters, std::uint64_t round) {
  Hash hash;
  const std::uint64_t draw = hash_of(round);
  for (const Tensor& parameter : parameters) {
    const ConstView view = parameter.view();
    if (view.numel() == 0) continue;
    const std::size_t width = size_of(view.dtype());
    const std::size_t index =
        view.is_contiguous() ? draw % static_cast<std::uint64_t>(view.numel()) : 0;
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(view.data()) + index * width, width);
    hash.add(bits);
  }
  return static_cast<std::int64_t>(hash.value() >> 1);
}

void explain_drift(const Group& group, const nn::Module& model, int reference, bool active) {
  const NamedTensors parameters = model.named_parameters();
  std::vector<std::uint64_t> own;
  for (const NamedTensor& parameter : parameters) {
    Hash hash;
    for (const double value : parameter.tensor.to_vector<double>())
      hash.add(std::bit_cast<std::uint64_t>(value));
    own.push_back(hash.value());
  }
  std::vector<std::uint64_t> expected = own;
  broadcast(group, expected, reference);
  const auto first =
      active ? std::ranges::mismatch(own, expected).in1 - own.begin() : std::ssize(own);
  std::int64_t place = first * group.size() + group.rank();
  all_reduce(group, place, ReduceOp::min);
  const auto index = std::min<std::size_t>(place / group.size(), parameters.size() - 1);
  fail<MismatchError>(
      "DistributedDataParallel: the ranks have drifted apart: '{}' differs between ranks {} and "
      "{}. "
      "All ranks must change parameters, gradients and learning rates alike, and pass every "
      "optimizer "
      "and scheduler to join(). sync_params() makes the models equal again",
      parameters[index].name, reference, place % group.size());
}

}  // namespace cohort::detail
