#include <map>

#include "comm/base/wording.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/engine/shapes.hpp"
#include "core/error/report.hpp"

// Ranks first compare signatures, and only a few then broadcast their descriptions, so an error
// stays cheap at any scale.

namespace cohort::detail::comm {
namespace {

constexpr std::size_t most_variants = 4;

struct RankOutcome {
  std::uint64_t signature;
  std::uint64_t description_bytes;
  std::uint64_t failure_bytes;  ///< 0 unless the rank failed.
};

/// The ranks that made one and the same call.
struct CallVariant {
  std::vector<int> ranks;
  std::string description;
};

std::vector<CallVariant> variants_of(const std::vector<RankOutcome>& outcomes) {
  std::vector<CallVariant> variants;
  std::map<std::uint64_t, std::size_t> index_of;
  for (std::size_t rank = 0; rank < outcomes.size(); ++rank) {
    const auto [entry, is_new] = index_of.emplace(outcomes[rank].signature, variants.size());
    if (is_new) variants.emplace_back();
    variants[entry->second].ranks.push_back(static_cast<int>(rank));
  }
  return variants;
}

Task broadcast_text(Channel& channel, std::string& text, int reporting_rank, std::size_t size) {
  text.resize(size);
  const Bytes bytes = bytes_at(text.data(), size);
  co_await channel.backend().broadcast(IoVec(&bytes, 1), reporting_rank, std::size_t{1} << 20);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

std::string mismatch_text(Name name, const std::vector<CallVariant>& variants) {
  std::vector<std::string_view> lists;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < std::min(variants.size(), most_variants); ++i) {
    lists.emplace_back(variants[i].description);
    lines.push_back(
        fmt::format("\n  {}: {}", in_words(variants[i].ranks), take_line(lists.back())));
  }
  // Lists that belong to different operations have nothing to compare.
  const bool comparable = std::ranges::all_of(
      variants.begin(), variants.begin() + std::ssize(lists), [&](const CallVariant& variant) {
        return variant.description.starts_with(fmt::format("{}(", name.text));
      });
  while (comparable && !std::ranges::all_of(lists, &std::string_view::empty)) {
    std::vector<std::string_view> entries(lists.size());
    std::ranges::transform(lists, entries.begin(), take_line);
    if (std::ranges::count(entries, entries[0]) == std::ssize(entries)) continue;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      lines[i] += fmt::format(", first differing in {}",
                              entries[i].empty() ? "having no more" : entries[i]);
    }
    break;
  }
  std::string text = fmt::format(
      "{}: the ranks disagree. All must call the same collective with matching arguments, but:",
      name.text);
  for (const std::string& line : lines) text += line;
  if (variants.size() > lines.size()) {
    text += fmt::format("\n  and {} more variants", variants.size() - lines.size());
  }
  return text;
}

}  // namespace

Task throw_check_failure(Channel& channel, Name name, const CheckRecord& outcome,
                         std::uint64_t signature, std::string description,
                         std::exception_ptr failure) {
  const std::size_t headline = std::min(description.find('\n'), description.size());
  description = fmt::format("{}({})", name.text, description.substr(0, headline)) +
                description.substr(headline);
  std::string failure_text;
  if (failure)
    failure_text = fmt::format("rank {} failed: {}", channel.rank(), message_of(failure));

  std::vector<RankOutcome> outcomes(channel.size());
  outcomes[channel.rank()] = {signature, description.size(), failure_text.size()};
  co_await gather_equal_blocks(channel, outcomes.data(), sizeof(RankOutcome));

  const auto failed = [](const RankOutcome& rank_outcome) {
    return rank_outcome.failure_bytes > 0;
  };
  const auto failed_rank =
      static_cast<int>(std::ranges::find_if(outcomes, failed) - outcomes.begin());
  if (outcome.failed) {
    co_await broadcast_text(channel, failure_text, failed_rank,
                            outcomes[failed_rank].failure_bytes);
  }
  const bool only_shapes_differ =
      !outcome.mismatched && outcome.shape() == CheckRecord::different_shapes;
  if (!outcome.mismatched && !only_shapes_differ) {
    channel.fail_on_all_ranks();
    if (failure) std::rethrow_exception(failure);
    throw RemoteError(fmt::format("{}: {}", name.text, failure_text), failed_rank);
  }

  std::vector<CallVariant> variants = variants_of(outcomes);
  for (std::size_t i = 0; i < std::min(variants.size(), most_variants); ++i) {
    const int reporting_rank = variants[i].ranks.front();
    variants[i].description = description;
    co_await broadcast_text(channel, variants[i].description, reporting_rank,
                            outcomes[reporting_rank].description_bytes);
  }
  channel.fail_on_all_ranks();
  std::string text = mismatch_text(name, variants);
  if (outcome.failed) text += "\n  " + failure_text;
  if (only_shapes_differ) text += fmt::format("\n  The shapes differ; {}", shape_remedy);
  throw MismatchError(text);
}

}  // namespace cohort::detail::comm
