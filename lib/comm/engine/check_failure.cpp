#include <map>

#include "comm/base/wording.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/engine/shapes.hpp"
#include "core/error/report.hpp"

// Ranks first compare signatures, and only a few then broadcast their descriptions, so an error
// stays cheap at any scale.

namespace cohort::detail::comm {
namespace {

constexpr std::size_t most_parties = 4;

struct Standing {
  std::uint64_t signature;
  std::uint64_t description_bytes;
  std::uint64_t failure_bytes;  ///< 0 unless the rank failed.
};

/// The ranks that made one and the same call.
struct Party {
  std::vector<int> ranks;
  std::string description;
};

std::vector<Party> parties_of(const std::vector<Standing>& standings) {
  std::vector<Party> parties;
  std::map<std::uint64_t, std::size_t> index_of;
  for (std::size_t rank = 0; rank < standings.size(); ++rank) {
    const auto [entry, is_new] = index_of.emplace(standings[rank].signature, parties.size());
    if (is_new) parties.emplace_back();
    parties[entry->second].ranks.push_back(static_cast<int>(rank));
  }
  return parties;
}

Task share_text(Channel& channel, std::string& text, int reporting_rank, std::size_t size) {
  text.resize(size);
  const Bytes bytes = bytes_at(text.data(), size);
  co_await channel.backend().broadcast(IoVec(&bytes, 1), reporting_rank, std::size_t{1} << 20);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

std::string mismatch_text(Name name, const std::vector<Party>& parties) {
  std::vector<std::string_view> lists;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < std::min(parties.size(), most_parties); ++i) {
    lists.emplace_back(parties[i].description);
    lines.push_back(fmt::format("\n  {}: {}", in_words(parties[i].ranks), take_line(lists.back())));
  }
  // Lists that belong to different operations have nothing to compare.
  const bool comparable = std::ranges::all_of(
      parties.begin(), parties.begin() + std::ssize(lists), [&](const Party& party) {
        return party.description.starts_with(fmt::format("{}(", name.text));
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
  if (parties.size() > lines.size()) {
    text += fmt::format("\n  and {} more variants", parties.size() - lines.size());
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

  std::vector<Standing> standings(channel.size());
  standings[channel.rank()] = {signature, description.size(), failure_text.size()};
  co_await gather_equal_blocks(channel, standings.data(), sizeof(Standing));

  const auto failed = [](const Standing& standing) { return standing.failure_bytes > 0; };
  const auto culprit =
      static_cast<int>(std::ranges::find_if(standings, failed) - standings.begin());
  if (outcome.failed) {
    co_await share_text(channel, failure_text, culprit, standings[culprit].failure_bytes);
  }
  const bool only_shapes_differ =
      !outcome.mismatched && outcome.shape() == CheckRecord::different_shapes;
  if (!outcome.mismatched && !only_shapes_differ) {
    channel.fail_in_step();
    if (failure) std::rethrow_exception(failure);
    throw RemoteError(fmt::format("{}: {}", name.text, failure_text), culprit);
  }

  std::vector<Party> parties = parties_of(standings);
  for (std::size_t i = 0; i < std::min(parties.size(), most_parties); ++i) {
    const int reporting_rank = parties[i].ranks.front();
    parties[i].description = description;
    co_await share_text(channel, parties[i].description, reporting_rank,
                        standings[reporting_rank].description_bytes);
  }
  channel.fail_in_step();
  std::string text = mismatch_text(name, parties);
  if (outcome.failed) text += "\n  " + failure_text;
  if (only_shapes_differ) text += fmt::format("\n  The shapes differ; {}", shape_remedy);
  throw MismatchError(text);
}

}  // namespace cohort::detail::comm
