// The jobs of crash_test.py and format_test.py.
//
//   checkpoint_job crash DIRECTORY RANK CALL   saves, and kills that rank before that file call
//   checkpoint_job recover DIRECTORY...        prints what each holds, and saves "z" in it
//   checkpoint_job fill DIRECTORY              saves until the disk is full, and then makes room
//   checkpoint_job large DIRECTORY             saves an array that is cut into pieces

#include <csignal>
#include <cstdio>
#include <fstream>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/comm/comm.hpp>

#include "checkpoint/faults.hpp"

namespace {

using namespace cohort;

struct Saved {
  Saved(const Group& world, const std::string& directory, int keep_last)
      : checkpoints(world, directory, {.keep_last = keep_last}) {
    checkpoints.add_array("value", value);
    checkpoints.add_array("own", own, StateScope::per_rank);
  }

  void save(const char* tag, int number) {
    value = own = number;
    checkpoints.save(tag);
  }

  int value = 0;
  int own = 0;
  Checkpointer checkpoints;
};

void crash(const Group& world, const std::string& directory, int victim, int fatal_call) {
  Saved(world, directory, 0).save("a", 1);
  int calls = 0;
  const test::FileCalls faults(directory, [&](const std::string&, const std::string&) {
    if (world.rank() == victim && calls++ == fatal_call) std::raise(SIGKILL);
    return 0;
  });
  Saved(world, directory, 0).save("b", 2);
  Saved(world, directory, 1).save("b", 3);
  if (world.rank() == victim) std::printf("%d\n", calls);
}

void recover(const Group& world, const std::string& directory) {
  Saved state(world, directory, 1);
  std::string found;
  for (const CheckpointInfo& info : state.checkpoints.list()) {
    CheckpointReader(info.path).verify();
    state.checkpoints.load(info.tag);
    if (state.own != state.value) throw Error("two saves are mixed in " + directory);
    found += info.tag + std::to_string(state.value);
  }
  if (world.rank() == 0) std::printf("%s\n", found.c_str());
  state.save("z", 4);
}

void fill(const Group& world, const std::filesystem::path& directory) {
  Saved state(world, directory, 0);
  std::vector<char> ballast(100'000);
  state.checkpoints.add_array("ballast", ballast, StateScope::per_rank);
  int saves = 0;
  try {
    for (; saves < 100; ++saves) state.save(std::to_string(saves).c_str(), saves);
  } catch (const IoError& error) {
    std::printf("%s\n", error.what());
  }
  state.checkpoints.load_latest();
  if (state.value != saves - 1 || state.own != state.value) throw Error("the last save is lost");

  // Not even an empty file fits after this.
  for (int i = 0; world.rank() == 0 && i < 1000; ++i) {
    if (!std::ofstream(directory / ("other" + std::to_string(i)))) break;
  }
  state.checkpoints.remove("0");
  state.checkpoints.remove("1");
  state.save("again", 0);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  return run(argc, argv, [&](const Group& world) {
    if (words.at(0) == "crash") {
      crash(world, words.at(1), std::stoi(words.at(2)), std::stoi(words.at(3)));
    } else if (words.at(0) == "recover") {
      for (std::size_t i = 1; i < words.size(); ++i) recover(world, words[i]);
    } else if (words.at(0) == "fill") {
      fill(world, words.at(1));
    } else {
      Checkpointer checkpoints(world, words.at(1));
      const Tensor large = Tensor::from(Tensor::arange(1'000'000, DType::float32), {1000, 1000});
      checkpoints.add_array("large", large);
      checkpoints.save("a");
    }
  });
}
