// Rank 0 reads a tensor that the last rank owns, beside a bare MPI_Get or memcpy of the same bytes.

#include <cstring>
#include <memory>

#include <benchmark/benchmark.h>

#include <cohort/rpc/agent.hpp>

#include "harness.hpp"

namespace cohort::bench {
namespace {

/// Made and destroyed on all ranks together.
class OwnedTensor {
 public:
  explicit OwnedTensor(std::size_t bytes) {
    agent_.start();
    const int owner = world().size() - 1;
    if (world().rank() == owner) tensor = agent_.own(Tensor::ones({bytes / sizeof(float)}));
    broadcast_object(world(), tensor, owner);
  }
  OwnedTensor(const OwnedTensor&) = delete;
  OwnedTensor& operator=(const OwnedTensor&) = delete;
  ~OwnedTensor() { agent_.shutdown(); }

  rpc::RRef<Tensor> tensor;

 private:
  rpc::Agent agent_{world()};
};

class BareWindow {
 public:
  BareWindow() {
    void* memory = nullptr;
    MPI_Win_allocate_shared(sizeof(word_), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window_);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window_);
  }
  BareWindow(const BareWindow&) = delete;
  BareWindow& operator=(const BareWindow&) = delete;
  ~BareWindow() {
    MPI_Win_unlock_all(window_);
    MPI_Win_free(&window_);
  }

  void get() {
    MPI_Get(&word_, sizeof(word_), MPI_BYTE, owner_, 0, sizeof(word_), MPI_BYTE, window_);
    MPI_Win_flush(owner_, window_);
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
  int owner_ = world().size() - 1;
  std::uint64_t word_ = 0;
};

std::function<void()> floor_for(std::size_t bytes) {
  if (bytes == sizeof(std::uint64_t)) {
    return [window = std::make_shared<BareWindow>()] { window->get(); };
  }
  const Tensor from = Tensor::ones({bytes}, DType::uint8);
  return [from, to = from.clone(), bytes] {
    std::memcpy(to.mutable_view().data(), from.view().data(), bytes);
  };
}

std::function<void()> on_rank_0(std::function<void()> call) {
  return [call = std::move(call), is_reader = world().rank() == 0] {
    if (is_reader) call();
  };
}

std::vector<Contender> to_here(std::size_t bytes) {
  const auto owned = std::make_shared<OwnedTensor>(bytes);
  const auto read = on_rank_0([owned] { benchmark::DoNotOptimize(owned->tensor.to_here()); });
  bool one_sided = world().local_size() == world().size() && owned->tensor.is_one_sided();
  all_reduce(world(), one_sided, ReduceOp::logical_and);
  if (one_sided) {
    return {{"cohort", read}, {"floor", on_rank_0(floor_for(bytes))}};
  }
  // The owner serves only while it is in one of Cohort's calls.
  const auto read_and_meet = [read] {
    read();
    barrier(world());
  };
  return {{"cohort", read_and_meet}};
}

[[maybe_unused]] const bool registered = [] {
  for (const std::size_t bytes : {std::size_t{8}, std::size_t{16} << 20}) {
    add_comparison("to_here/" + size_name(bytes), [bytes] { return to_here(bytes); });
  }
  return true;
}();

}  // namespace
}  // namespace cohort::bench
