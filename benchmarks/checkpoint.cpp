// Saving and loading 128 MiB of replicated arrays, beside bare file calls with no checksums.

#include <cstdlib>
#include <filesystem>
#include <memory>

#include <cohort/checkpoint/checkpointer.hpp>

#include "harness.hpp"
#include "io/file.hpp"

namespace cohort::bench {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t total_bytes = std::size_t{128} << 20;
constexpr std::size_t array_bytes = std::size_t{2} << 20;

fs::path make_scratch() {
  std::string name = fs::temp_directory_path() / "cohort-benchmark-XXXXXX";
  if (world().rank() == 0 && mkdtemp(name.data()) == nullptr) throw IoError("cannot make " + name);
  broadcast_object(world(), name, 0);
  return name;
}

struct Bench {
  Bench() {
    for (std::size_t at = 0; at < total_bytes; at += array_bytes) {
      checkpoints.add_array(std::to_string(at), std::span(memory).subspan(at, array_bytes));
    }
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    std::error_code ignored;
    if (world().rank() == 0) fs::remove_all(scratch, ignored);
  }

  fs::path bare_file(int rank) const { return scratch / std::to_string(rank); }

  /// Each rank replaces a file with its share, and flushes it.
  void write_bare() const {
    detail::io::AtomicFile file(bare_file(world().rank()));
    file.write(&memory[share * world().rank()], share);
    file.commit();
  }

  /// Each rank reads all of them, straight into place.
  void read_bare() {
    for (int rank = 0; rank < world().size(); ++rank) {
      detail::io::InputFile(bare_file(rank)).read(0, &memory[share * rank], share);
    }
  }

  std::size_t share = total_bytes / world().size();
  std::vector<char> memory = std::vector<char>(total_bytes, 1);
  fs::path scratch = make_scratch();
  Checkpointer checkpoints{world(), scratch};
};

std::vector<Contender> saving() {
  const auto bench = std::make_shared<Bench>();
  return {{"cohort", [bench] { bench->checkpoints.save("a"); }},
          {"floor", [bench] { bench->write_bare(); }}};
}

std::vector<Contender> loading() {
  const auto bench = std::make_shared<Bench>();
  bench->write_bare();
  bench->checkpoints.save("a");
  return {{"cohort", [bench] { bench->checkpoints.load("a"); }},
          {"floor", [bench] { bench->read_bare(); }}};
}

[[maybe_unused]] const bool registered = [] {
  add_comparison("checkpoint/save", saving, 7);
  add_comparison("checkpoint/load", loading, 7);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
