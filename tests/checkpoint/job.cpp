// The jobs of crash_test.py and format_test.py.
//
//   checkpoint_job crash DIRECTORY RANK CALL   saves, and kills that rank before that call to a
//   file checkpoint_job recover DIRECTORY...        prints what each holds, and saves "z" in it
//   checkpoint_job large DIRECTORY             saves an array that is cut into pieces

#include <csignal>
#include <cstdio>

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

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  return run(argc, argv, [&](const Group& world) {
    if (words.at(0) == "crash") {
      crash(world, words.at(1), std::stoi(words.at(2)), std::stoi(words.at(3)));
    } else if (words.at(0) == "recover") {
      for (std::size_t i = 1; i < words.size(); ++i) recover(world, words[i]);
    } else {
      Checkpointer checkpoints(world, words.at(1));
      const Tensor large = Tensor::from(Tensor::arange(1'000'000, DType::float32), {1000, 1000});
      checkpoints.add_array("large", large);
      checkpoints.save("a");
    }
  });
}
