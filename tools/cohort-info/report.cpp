#include "cohort-info/report.hpp"

#include <map>
#include <set>
#include <sstream>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cohort-info/advice.hpp"
#include "comm/internal.hpp"

namespace cohort::info {
namespace {

using detail::comm::in_words;
using Json = nlohmann::ordered_json;

constexpr std::size_t most_kinds = 4;
constexpr std::size_t most_wrong_ranks = 32;
constexpr std::size_t line_width = 100;

/// One side of a rank, in words and as data.
struct Description {
  std::string text;
  Json fields;
};

/// The ranks that one description fits.
struct Kind {
  Description description;
  std::vector<int> ranks;
};

struct Section {
  const char* title;
  const char* key;
  std::vector<Kind> kinds;  ///< In the order of their first ranks.
};

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Description describe_host(const Rank& rank) { return {rank.host, {{"name", rank.host}}}; }

Description describe_processor(const Rank& rank) {
  const Processor& cpu = rank.processor;
  return {fmt::format("{}, {}, using {} vector code", cpu.model, counted(cpu.online_cores, "core"),
                      cpu.simd),
          {{"model", cpu.model},
           {"cores", cpu.online_cores},
           {"simd", cpu.simd},
           {"best_simd", cpu.best_simd}}};
}

Description describe_binding(const Rank& rank, Binding binding) {
  constexpr std::array names{"exclusive", "overlapping", "oversubscribed"};
  const char* const name = names.at(static_cast<std::size_t>(binding));
  const std::size_t cores = rank.processor.cores.size();
  return {fmt::format("{} a rank, {}", counted(cores, "core"), name),
          {{"cores", cores}, {"kind", name}}};
}

Description describe_shared_memory(const Rank& rank) {
  const SharedMemory& memory = rank.shared_memory;
  if (memory.ranks > 1) {
    return {fmt::format("in use among {} ranks, in {}", memory.ranks, memory.directory),
            {{"in_use", true}, {"among", memory.ranks}, {"directory", memory.directory}}};
  }
  std::string why = memory.why_not;
  if (why.empty()) {
    why = rank.ranks_on_host == 1 ? "no other rank is on the host"
                                  : "the settings leave it no rank to share with";
  }
  return {"not in use: " + why, {{"in_use", false}, {"why_not", why}}};
}

Description describe_messages(const Rank& rank, int size) {
  const bool needed = rank.shared_memory.ranks < size;
  return {needed ? "in use for collectives beyond shared memory, and for send and recv"
                 : "in use for send and recv; collectives do not need them",
          {{"for_collectives", needed}}};
}

Description describe_one_sided(const Rank& rank) {
  const OneSided& access = rank.one_sided;
  const char* const reach = access.path == "group_window" ? "one-sided on all ranks"
                                                          : "one-sided within the host, else calls";
  return {access.path == "messages"
              ? "served by calls to their owners"
              : fmt::format("{}, with a heap of {} MiB", reach, access.heap_bytes >> 20),
          {{"path", access.path}, {"heap_bytes", access.heap_bytes}}};
}

Description describe_blas(const Rank& rank) {
  const Blas& blas = rank.blas;
  Description description{blas.library, {{"library", blas.library}, {"correct", blas.correct}}};
  if (!blas.kernels.empty()) {
    description.text += fmt::format(", {} kernels", blas.kernels);
    description.fields["kernels"] = blas.kernels;
  }
  if (blas.threads > 0) {
    description.text += ", " + counted(blas.threads, "thread");
    description.fields["threads"] = blas.threads;
  }
  if (!blas.correct) description.text += ", WRONG RESULTS";
  return description;
}

Description describe_gpu(const Rank& rank) {
  const Gpu& gpu = rank.gpu;
  if (gpu.visible == 0)
    return {"none: " + gpu.why_none, {{"visible", 0}, {"why_none", gpu.why_none}}};
  const auto dotted = [](int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); };
  return {fmt::format("{}, {} GiB, one of {} visible; CUDA {}, driver for {}", gpu.name,
                      gpu.memory_bytes >> 30, gpu.visible, dotted(gpu.cuda_version),
                      dotted(gpu.driver_version)),
          {{"visible", gpu.visible},
           {"name", gpu.name},
           {"memory_bytes", gpu.memory_bytes},
           {"cuda", dotted(gpu.cuda_version)},
           {"driver", dotted(gpu.driver_version)}}};
}

Description describe_nccl(const Rank& rank) {
  const auto& [code, why_not] = rank.nccl;
  const std::string version = detail::comm::nccl_version_text(code);
  Description description{
      code == 0 ? "not found"
                : version + (why_not.empty() ? ", in use" : ", not in use: " + why_not),
      {{"version", code == 0 ? Json() : Json(version)}, {"in_use", why_not.empty()}}};
  if (!why_not.empty()) description.fields["why_not"] = why_not;
  return description;
}

std::vector<Section> sort_into_kinds(const Findings& findings) {
  const auto size = static_cast<int>(findings.ranks.size());
  const auto kinds_by = [&](auto describe) {
    std::vector<Kind> kinds;
    std::map<std::string, std::size_t> index_of;
    for (int rank = 0; rank < size; ++rank) {
      Description description = describe(findings.ranks[rank]);
      const auto [entry, is_new] = index_of.emplace(description.text, kinds.size());
      if (is_new) kinds.push_back({std::move(description), {}});
      kinds[entry->second].ranks.push_back(rank);
    }
    return kinds;
  };
  const std::vector<Binding> bindings = find_bindings(findings);
  const auto binding = [&](const Rank& rank) {
    return describe_binding(rank, bindings[&rank - findings.ranks.data()]);
  };
  const auto messages = [&](const Rank& rank) { return describe_messages(rank, size); };
  return {{"Hosts", "hosts", kinds_by(describe_host)},
          {"Shared memory", "shared_memory", kinds_by(describe_shared_memory)},
          {"MPI messages", "mpi_messages", kinds_by(messages)},
          {"References", "references", kinds_by(describe_one_sided)},
          {"CPU", "cpu", kinds_by(describe_processor)},
          {"Binding", "binding", kinds_by(binding)},
          {"GPU", "gpu", kinds_by(describe_gpu)},
          {"NCCL", "nccl", kinds_by(describe_nccl)},
          {"BLAS", "blas", kinds_by(describe_blas)}};
}

std::size_t count_hosts(const Findings& findings) {
  std::set<std::string> names;
  for (const Rank& rank : findings.ranks) names.insert(rank.host);
  return names.size();
}

bool has_progress_thread(const Findings& findings) {
  return findings.progress_thread && findings.thread_level == "multiple";
}

/// The slowest rank and the fastest at a matrix product.
auto blas_extremes(const Findings& findings) {
  return std::ranges::minmax(findings.ranks, {},
                             [](const Rank& rank) { return rank.blas.gigaflops; });
}

double bytes_per_second(const CheckResult& check) {
  return static_cast<double>(check.large_bytes) / check.large_seconds;
}

/// Breaks `text` into lines, of which the first starts with `label` and the rest with as many
/// spaces.
std::string paragraph(const std::string& label, const std::string& text) {
  std::string lines;
  std::string line = label;
  std::istringstream words(text);
  for (std::string word; words >> word; line += ' ' + word) {
    if (line.size() > label.size() && line.size() + word.size() >= line_width) {
      lines += std::exchange(line, std::string(label.size(), ' ')) + '\n';
    }
  }
  return lines + line + '\n';
}

std::string row(const char* title, const std::string& text) {
  return paragraph(fmt::format("{:14}", title), text);
}

std::string section_as_text(const Section& section) {
  const std::vector<Kind>& kinds = section.kinds;
  if (kinds.size() == 1) return row(section.title, kinds.front().description.text);
  std::string text;
  for (std::size_t i = 0; i < std::min(kinds.size(), most_kinds); ++i) {
    text += row(i == 0 ? section.title : "",
                fmt::format("{}: {}", in_words(kinds[i].ranks), kinds[i].description.text));
  }
  if (kinds.size() > most_kinds)
    text += row("", fmt::format("and {} more", kinds.size() - most_kinds));
  return text;
}

std::string check_as_text(const CheckResult& check) {
  const std::string bandwidth =
      check.large_bytes > 0 ? fmt::format("{:.2f} GB/s", bytes_per_second(check) / 1e9) : "";
  return fmt::format("  {:28}{:9.1f} us{:>14}  {}\n", check.name, check.small_seconds * 1e6,
                     bandwidth,
                     check.wrong_ranks.empty() ? "ok" : "WRONG on " + in_words(check.wrong_ranks));
}

std::string thread_levels_as_text(const Findings& findings) {
  const auto line = [](const std::string& level, CheckResult ring) {
    ring.name = "at level " + level;
    return check_as_text(ring);
  };
  std::string own =
      "\nPlain MPI messages, in a ring\n" + line(findings.thread_level, findings.mpi_ring);
  if (findings.serialized_ring) return own + line("serialized", *findings.serialized_ring);
  if (findings.thread_level != "multiple" || count_hosts(findings) == 1) return own;
  return own + paragraph(" ",
                         "This level can cost the fast network. To compare it with serialized, run "
                         "cohort-info --launcher 'YOUR MPIRUN OR SRUN'.");
}

Json section_as_json(const Section& section) {
  Json listed = Json::array();
  for (const Kind& kind : section.kinds) {
    if (listed.size() == most_kinds) break;
    const std::string ranks = in_words(kind.ranks);
    listed.push_back(kind.description.fields);
    listed.back().update(
        {{"rank_count", kind.ranks.size()}, {"ranks", ranks.substr(ranks.find(' ') + 1)}});
  }
  return {{"count", section.kinds.size()}, {"listed", listed}};
}

Json check_as_json(const CheckResult& check) {
  Json json{{"name", check.name}, {"latency_seconds", check.small_seconds}};
  if (check.large_bytes > 0) {
    json.update({{"bytes", check.large_bytes}, {"bytes_per_second", bytes_per_second(check)}});
  }
  std::vector<int> wrong = check.wrong_ranks;
  wrong.resize(std::min(wrong.size(), most_wrong_ranks));
  json.update({{"correct", wrong.empty()}, {"wrong_ranks", wrong}});
  return json;
}

}  // namespace

std::string as_text(const Findings& findings) {
  std::string text =
      fmt::format("Cohort {}: {} on {}\n\n", findings.version,
                  counted(findings.ranks.size(), "rank"), counted(count_hosts(findings), "host"));
  text += row("MPI", fmt::format("{} (MPI {}), thread level {}, progress thread {}",
                                 findings.mpi_library, findings.mpi_standard, findings.thread_level,
                                 has_progress_thread(findings) ? "on" : "off"));
  for (const Section& section : sort_into_kinds(findings)) text += section_as_text(section);
  const auto [slowest, fastest] = blas_extremes(findings);
  text += row("", fmt::format("float32 products at {:.0f} to {:.0f} GFLOP/s a rank, slowest on {}",
                              slowest.blas.gigaflops, fastest.blas.gigaflops, slowest.host));

  std::size_t bytes = 0;
  for (const CheckResult& check : findings.checks) bytes = std::max(bytes, check.large_bytes);
  text += fmt::format("\n{:30}{:>12}{:>14}\n", "Self-check", "latency",
                      fmt::format("at {:.4g} MiB", static_cast<double>(bytes) / (1 << 20)));
  for (const CheckResult& check : findings.checks) text += check_as_text(check);
  text += thread_levels_as_text(findings);

  const std::vector<Advice> advice = advise(findings);
  if (!advice.empty()) text += "\nTo do better\n";
  for (const Advice& piece : advice) text += paragraph("  -", piece.text);
  return text + (findings.all_correct() ? "\nAll results are right.\n"
                                        : "\nSome results are WRONG. Do not start the job.\n");
}

std::string as_json(const Findings& findings) {
  Json json{{"version", findings.version},
            {"correct", findings.all_correct()},
            {"ranks", findings.ranks.size()},
            {"mpi",
             {{"library", findings.mpi_library},
              {"standard", findings.mpi_standard},
              {"thread_level", findings.thread_level},
              {"progress_thread", has_progress_thread(findings)}}}};
  for (const Section& section : sort_into_kinds(findings)) {
    json[section.key] = section_as_json(section);
  }
  const auto [slowest, fastest] = blas_extremes(findings);
  json["matmul"] = {{"least_gigaflops", slowest.blas.gigaflops},
                    {"most_gigaflops", fastest.blas.gigaflops},
                    {"slowest_host", slowest.host}};
  json["checks"] = Json::array();
  for (const CheckResult& check : findings.checks) json["checks"].push_back(check_as_json(check));
  json["mpi_ring"][findings.thread_level] = check_as_json(findings.mpi_ring);
  if (findings.serialized_ring)
    json["mpi_ring"]["serialized"] = check_as_json(*findings.serialized_ring);
  json["advice"] = Json::object();
  for (const Advice& piece : advise(findings)) json["advice"][piece.topic] = piece.text;
  // A host name or a path need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace cohort::info
