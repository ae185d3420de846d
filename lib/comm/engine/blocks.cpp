#include "comm/engine/blocks.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

void check_own_block(Name name, const char* role, const Layout& array, Bytes block) {
  if (block.size() != array.nbytes()) {
    fail("{}: the {} is {}, but this rank's count is {}", name.text, role, to_string(array),
         block.size() / size_of(array.dtype()));
  }
}

}  // namespace

void Blocks::cut(Name name, const char* role, const Layout& array, Bytes bytes, int ranks,
                 const MaybeCounts& counts, std::int64_t each) {
  if (counts && std::ssize(counts->values) != ranks) {
    fail("{}: there are {} counts for {} ranks", name.text, counts->values.size(), ranks);
  }
  std::int64_t total = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::int64_t count = counts ? counts->values[rank] : each;
    if (count < 0 || __builtin_add_overflow(total, count, &total)) {
      fail("{}: the count for rank {} is {}, which is out of range", name.text, rank, count);
    }
  }
  if (total != array.numel()) {
    fail("{}: the {} is {}, but {} need {} elements", name.text, role, to_string(array),
         counts ? "the counts" : fmt::format("{} blocks of {}", ranks, each), total);
  }
  blocks_.resize(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    blocks_[rank] = bytes.first((counts ? counts->values[rank] : each) * size_of(array.dtype()));
    bytes = bytes.subspan(blocks_[rank].size());
  }
}

void Blocks::set_only(int rank, int ranks, Bytes block) {
  blocks_.assign(ranks, {});
  blocks_[rank] = block;
}

std::size_t Blocks::largest() const noexcept {
  return blocks_.empty() ? 0 : std::ranges::max(blocks_, {}, &Bytes::size).size();
}

std::span<const IoVec> Blocks::messages() {
  messages_.resize(blocks_.size());
  std::ranges::transform(blocks_, messages_.begin(),
                         [](const Bytes& block) { return IoVec(&block, 1); });
  return messages_;
}

void Operands::open(Name name, const Argument<ConstView>& input, const Argument<View>& output) {
  in.open(name, input, Access::read);
  out.open(name, output, Access::write);
  if (input.view.dtype() != output.view.dtype()) {
    fail("{}: the input is {} and the output {}, but they need one dtype", name.text,
         to_string(input.view), to_string(output.view));
  }
  if (input.view.device() != output.view.device()) {
    fail("{}: the input is on {} and the output on {}, but they need one device", name.text,
         to_string(input.view.device()), to_string(output.view.device()));
  }
}

bool Operands::separate(std::optional<std::size_t> offset) {
  const auto address = [](Bytes bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
  const bool input_is_smaller = in.bytes().size() < out.bytes().size();
  const Bytes small = input_is_smaller ? in.bytes() : out.bytes();
  const Bytes large = input_is_smaller ? out.bytes() : in.bytes();
  const bool overlap = !small.empty() && address(small) < address(large) + large.size() &&
                       address(large) < address(small) + small.size();
  if (!overlap || (offset && address(small) == address(large) + *offset)) return false;
  in.detach();
  return true;
}

void Operands::open_for_gather(Name name, const Argument<ConstView>& input,
                               const Argument<View>& output, const MaybeCounts& counts,
                               const Channel& channel, Blocks& blocks) {
  open(name, input, output);
  blocks.cut(name, "output", output.view, out.bytes(), channel.size(), counts, input.view.numel());
  const Bytes own = blocks[channel.rank()];
  check_own_block(name, "input", input.view, own);
  const BlockShapes shapes = block_shapes(channel, counts);
  check_block_shapes(name, input.view, output.view, shapes.of_block(input.view),
                     shapes.within(output.view));
  separate(own.data() - out.bytes().data());
}

void Operands::open_for_scatter(Name name, const Argument<ConstView>& input,
                                const Argument<View>& output, const MaybeCounts& counts,
                                const Channel& channel, Blocks& blocks) {
  open(name, input, output);
  const auto cut = [&] {
    blocks.cut(name, "input", input.view, in.bytes(), channel.size(), counts, output.view.numel());
  };
  cut();
  const Bytes own = blocks[channel.rank()];
  check_own_block(name, "output", output.view, own);
  const BlockShapes shapes = block_shapes(channel, counts);
  check_block_shapes(name, input.view, output.view, shapes.within(input.view),
                     shapes.of_block(output.view));
  if (separate(own.data() - in.bytes().data())) cut();
}

std::uint64_t hash_counts(const MaybeCounts& counts) noexcept {
  if (!counts) return 0;
  Hash hash;
  for (const std::int64_t count : counts->values) hash.add(count);
  return hash.value();
}

std::string describe_counts(const MaybeCounts& counts) {
  if (!counts) return "";
  std::string text = ", with counts";
  for (std::size_t rank = 0; rank < counts->values.size(); ++rank) {
    text += fmt::format("\ncount {}: {}", rank, counts->values[rank]);
  }
  return text;
}

Task PairwiseSizeCheck::throw_mismatch(Channel& channel, Name name, DType dtype) {
  struct Mismatch {
    std::int64_t sender = -1;
    std::uint64_t sent = 0;
    std::uint64_t expected = 0;
  };
  const int ranks = channel.size();
  std::vector<std::uint64_t> sent(ranks);
  std::vector<std::uint64_t> announced(ranks);
  for (const auto& entry : sent_) sent[entry.first] = entry.second;
  announced[rank_] = sent[rank_];
  const Layout words(DType::uint64, Shape(ranks));
  Blocks outgoing;
  Blocks incoming;
  outgoing.cut(name, "", words, bytes_at(sent.data(), words.nbytes()), ranks, std::nullopt, 1);
  incoming.cut(name, "", words, bytes_at(announced.data(), words.nbytes()), ranks, std::nullopt, 1);
  co_await channel.backend().all_to_all(outgoing.messages(), incoming.messages());

  std::vector<Mismatch> mismatches(ranks);
  for (const auto& entry : expected_) {
    if (announced[entry.first] == entry.second) continue;
    mismatches[rank_] = {entry.first, announced[entry.first], entry.second};
    break;
  }
  co_await gather_equal_blocks(channel, mismatches.data(), sizeof(Mismatch));

  const auto first = std::ranges::max_element(
      mismatches, {}, [](const Mismatch& mismatch) { return mismatch.sender >= 0; });
  channel.fail_on_all_ranks();
  fail<MismatchError>(
      "{}: the ranks disagree. Rank {} sends {} elements of {} to rank {}, which expects {}",
      name.text, first->sender, first->sent / size_of(dtype), to_string(dtype),
      first - mismatches.begin(), first->expected / size_of(dtype));
}

}  // namespace cohort::detail::comm
