#include "comm/engine/collective_check.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

Task exchange_task(Channel& channel, Name name, Bytes mine, std::byte* all) {
  CollectiveCheck check(channel, name, mine.size());
  const bool is_inline = mine.size() <= channel.backend().inline_limits().from_each;
  if (is_inline) check.inline_payload.payload = mine;
  co_await check.compare([] { return std::string(); });
  for (int rank = 0; rank < channel.size(); ++rank) {
    if (!is_inline && rank != channel.rank()) continue;
    const Bytes block = is_inline ? channel.backend().payload_of(rank) : mine;
    copy_bytes(all + rank * mine.size(), block.data(), block.size());
  }
  if (!is_inline) co_await gather_equal_blocks(channel, all, mine.size());
}

Task check_task(Channel& channel, Name name, const std::string& description,
                const std::function<void()>& validate) {
  CollectiveCheck check(channel, name, description);
  if (validate) check.prepare(validate);
  co_await check.compare([&] { return description; });
}

}  // namespace

void check_rank(const Channel& channel, Name name, const char* role, int rank) {
  if (rank < 0 || rank >= channel.size()) {
    fail("{}: {} {} is out of range; the group has ranks 0 to {}", name.text, role, rank,
         channel.size() - 1);
  }
}

Task gather_equal_blocks(Channel& channel, void* all, std::size_t bytes) {
  std::vector<Bytes> blocks(channel.size());
  std::vector<IoVec> messages(channel.size());
  for (std::size_t rank = 0; rank < blocks.size(); ++rank) {
    blocks[rank] = Bytes(static_cast<std::byte*>(all) + rank * bytes, bytes);
    messages[rank] = IoVec(&blocks[rank], 1);
  }
  co_await channel.backend().all_gather(messages);
}

void exchange_bytes(Channel& channel, Name name, Bytes mine, void* all) {
  channel.run(name.text, exchange_task(channel, name, mine, static_cast<std::byte*>(all)));
}

void check_together(Channel& channel, Name name, const std::string& description,
                    const std::function<void()>& validate) {
  channel.run(name.text, check_task(channel, name, description, validate));
}

}  // namespace cohort::detail::comm
