#include "cohort-info/self_check.hpp"

#include <array>
#include <chrono>
#include <span>
#include <thread>

#include <cohort/comm/comm.hpp>
#include <cohort/comm/objects.hpp>
#include <cohort/core/cuda.hpp>

#include "cohort-info/survey.hpp"
#include "comm/internal.hpp"

namespace cohort::info {
namespace {

using detail::comm::check_mpi;
using Word = std::uint32_t;
using Words = std::span<Word>;

/// One run of one operation on one rank. The arrays have a block for each rank.
///
/// Rank r's element i is (r + 1) * noise(i), in wrapping arithmetic. So it shows where it came
/// from, and a sum over any number of ranks is exact and known without adding them up.
class Trial {
 public:
  Trial(const Group& on, std::size_t block_size)
      : group(on), input(block_size * size), output(input.size()), block_size_(block_size) {}

  /// Takes new values, so that nothing left from the last run can pass.
  void refill() {
    ++salt_;
    for (std::size_t i = 0; i < input.size(); ++i) input[i] = factor_of(rank) * noise(i);
    std::ranges::fill(output, 0);
  }

  template <class Operation>
  void time(Operation operation) {
    barrier(group);
    const auto start = std::chrono::steady_clock::now();
    operation();
    seconds = Duration(std::chrono::steady_clock::now() - start).count();
  }

  Words block(Words words, int index) const {
    return words.subspan(index * block_size_, block_size_);
  }

  /// Whether `words` are `source`'s input from the start of that block on.
  bool is_from(Words words, int source, int first_block = 0) const {
    return matches(words, factor_of(source), first_block);
  }

  /// The same for the sum of all inputs.
  bool is_sum(Words words, int first_block = 0) const {
    return matches(words, static_cast<Word>(std::int64_t{size} * (size + 1) / 2), first_block);
  }

  /// Whether block r of the output is that block of rank r's input, for every r.
  bool has_from_each(int source_block) {
    for (int source = 0; source < size; ++source) {
      if (!is_from(block(output, source), source, source_block)) return false;
    }
    return true;
  }

  const Group& group;
  const int rank = group.rank();
  const int size = group.size();
  const int root = size - 1;
  std::vector<Word> input;
  std::vector<Word> output;
  double seconds = 0;

 private:
  static Word factor_of(int rank) { return static_cast<Word>(rank) + 1; }
  Word noise(std::size_t i) const { return (static_cast<Word>(i) + salt_) * 2654435761U; }

  bool matches(Words words, Word factor, int first_block) const {
    Word difference = 0;
    for (std::size_t i = 0; i < words.size(); ++i) {
      difference |= words[i] ^ (factor * noise(first_block * block_size_ + i));
    }
    return difference == 0;
  }

  std::size_t block_size_;
  Word salt_ = 0;
};

/// Runs an operation, and tells whether this rank's result is right.
using Check = bool (*)(Trial&);

/// Rank 0 comes late, and must not find that the last rank has already left.
bool check_barrier(Trial& t) {
  t.time([&] { barrier(t.group); });
  if (t.size == 1) return true;
  MPI_Comm comm = t.group.mpi_comm();
  int left_early = 0;
  if (t.rank == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    check_mpi(MPI_Iprobe(t.root, 0, comm, &left_early, MPI_STATUS_IGNORE), "MPI_Iprobe");
  }
  barrier(t.group);
  if (t.rank == t.root) check_mpi(MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, comm), "MPI_Send");
  if (t.rank == 0) {
    check_mpi(MPI_Recv(nullptr, 0, MPI_BYTE, t.root, 0, comm, MPI_STATUS_IGNORE), "MPI_Recv");
  }
  return left_early == 0;
}

bool check_all_reduce(Trial& t) {
  t.time([&] { all_reduce(t.group, t.input); });
  return t.is_sum(t.input);
}

bool check_all_reduce_shared(Trial& t) {
  const Tensor shared = allocate_shared(t.group, {std::ssize(t.input)}, dtype_of<Word>);
  const View view = as_view(shared);
  const Words words(static_cast<Word*>(view.data()), t.input.size());
  std::ranges::copy(t.input, words.begin());
  all_reduce(t.group, words, ReduceOp::max);  // Maps the other ranks' pages, which is slow once.
  std::ranges::copy(t.input, words.begin());
  t.time([&] { all_reduce(t.group, words); });
  return t.is_sum(words);
}

/// Two halves of the input, as arrays of their own.
std::array<Words, 2> halves(Words words) {
  return {words.first(words.size() / 2), words.subspan(words.size() / 2)};
}

bool check_all_reduce_coalesced(Trial& t) {
  t.time([&] { all_reduce_coalesced(t.group, halves(t.input)); });
  return t.is_sum(t.input);
}

bool check_reduce(Trial& t) {
  t.time([&] { reduce(t.group, t.input, t.root); });
  return t.rank == t.root ? t.is_sum(t.input) : t.is_from(t.input, t.rank);
}

bool check_reduce_scatter(Trial& t) {
  t.time([&] { reduce_scatter(t.group, t.input, t.block(t.output, 0)); });
  return t.is_sum(t.block(t.output, 0), t.rank);
}

bool check_broadcast(Trial& t) {
  t.time([&] { broadcast(t.group, t.input, t.root); });
  return t.is_from(t.input, t.root);
}

bool check_broadcast_coalesced(Trial& t) {
  t.time([&] { broadcast_coalesced(t.group, halves(t.input), t.root); });
  return t.is_from(t.input, t.root);
}

bool check_all_gather(Trial& t) {
  t.time([&] { all_gather(t.group, t.block(t.input, 0), t.output); });
  return t.has_from_each(0);
}

bool check_gather(Trial& t) {
  t.time([&] { gather(t.group, t.block(t.input, 0), t.output, t.root); });
  return t.rank != t.root || t.has_from_each(0);
}

bool check_scatter(Trial& t) {
  t.time([&] { scatter(t.group, t.input, t.block(t.output, 0), t.root); });
  return t.is_from(t.block(t.output, 0), t.root, t.rank);
}

bool check_all_to_all(Trial& t) {
  t.time([&] { all_to_all(t.group, t.input, t.output); });
  return t.has_from_each(t.rank);
}

bool check_ring(Trial& t) {
  const int previous = (t.rank + t.size - 1) % t.size;
  t.time([&] {
    const Future<void> sent = send_async(t.group, t.input, (t.rank + 1) % t.size);
    recv(t.group, t.output, previous);
    sent.wait();
  });
  return t.is_from(t.output, previous);
}

bool check_sendrecv(Trial& t) {
  const int previous = (t.rank + t.size - 1) % t.size;
  const auto count = static_cast<int>(t.input.size());
  t.time([&] {
    check_mpi(
        MPI_Sendrecv(t.input.data(), count, MPI_UINT32_T, (t.rank + 1) % t.size, 0, t.output.data(),
                     count, MPI_UINT32_T, previous, 0, t.group.mpi_comm(), MPI_STATUS_IGNORE),
        "MPI_Sendrecv");
  });
  return t.is_from(t.output, previous);
}

bool check_all_gather_object(Trial& t) {
  const Words first = t.block(t.input, 0);
  const std::vector<Word> mine(first.begin(), first.end());
  std::vector<std::vector<Word>> all;
  t.time([&] { all = all_gather_object(t.group, mine); });
  bool right = std::ssize(all) == t.size;
  for (int source = 0; right && source < t.size; ++source) {
    right = all[source].size() == mine.size() && t.is_from(all[source], source);
  }
  return right;
}

/// Times `operation` on a copy of the input on the GPU, until that has finished.
template <class Operation>
void time_on_gpu(Trial& t, Operation operation) {
  const Tensor data = Tensor::from(t.input).to(Device::cuda);
  cuda::synchronize();
  t.time([&] {
    operation(data);
    cuda::synchronize();
  });
  t.input = data.to_vector<Word>();
}

bool check_all_reduce_on_gpu(Trial& t) {
  time_on_gpu(t, [&](const Tensor& data) { all_reduce(t.group, data); });
  return t.is_sum(t.input);
}

bool check_broadcast_on_gpu(Trial& t) {
  time_on_gpu(t, [&](const Tensor& data) { broadcast(t.group, data, t.root); });
  return t.is_from(t.input, t.root);
}

/// Plain MPI collects the times and verdicts, so that a faulty collective cannot hide itself.
CheckResult measure(const Group& group, const char* name, Check check, std::size_t bytes) {
  unsigned char wrong = 0;
  const auto median_seconds = [&](Trial trial, int runs) {
    std::vector<double> seconds;
    for (int run = 0; run < runs; ++run) {
      trial.refill();
      if (!check(trial)) wrong = 1;
      seconds.push_back(trial.seconds);
    }
    check_mpi(
        MPI_Allreduce(MPI_IN_PLACE, seconds.data(), runs, MPI_DOUBLE, MPI_MAX, group.mpi_comm()),
        "MPI_Allreduce");
    std::ranges::sort(seconds);
    return seconds[runs / 2];
  };

  CheckResult result;
  result.name = name;
  result.small_seconds = median_seconds(Trial(group, 1), 15);
  if (bytes > 0) {
    const std::size_t block_size = std::max<std::size_t>(1, bytes / sizeof(Word) / group.size());
    result.large_seconds = median_seconds(Trial(group, block_size), 7);
    result.large_bytes = block_size * group.size() * sizeof(Word);
  }
  std::vector<unsigned char> verdicts(group.size());
  check_mpi(MPI_Allgather(&wrong, 1, MPI_BYTE, verdicts.data(), 1, MPI_BYTE, group.mpi_comm()),
            "MPI_Allgather");
  for (int rank = 0; rank < group.size(); ++rank) {
    if (verdicts[rank] != 0) result.wrong_ranks.push_back(rank);
  }
  return result;
}

/// The same ranks with `mpi_all_reduce` on, if that would change anything and is allowed.
std::optional<Group> with_mpi_all_reduce(const Group& world) {
  RuntimeOptions options = channel_of(world).settings()->options;
  const bool one_host = std::ssize(channel_of(world).topology().sharing) == world.size();
  if (one_host || std::exchange(options.mpi_all_reduce, true)) return {};
  Group group = Runtime(world.mpi_comm(), options).world();
  if (!channel_of(group).settings()->options.mpi_all_reduce) return {};
  return group;
}

}  // namespace

CheckResult check_mpi_ring(const Group& world, std::size_t bytes) {
  return measure(world, "MPI_Sendrecv, in a ring", check_sendrecv, bytes);
}

std::vector<CheckResult> check_collectives(const Group& world, std::size_t bytes) {
  std::vector<CheckResult> results{measure(world, "barrier", check_barrier, 0),
                                   measure(world, own_all_reduce, check_all_reduce, bytes)};
  if (const std::optional<Group> offloading = with_mpi_all_reduce(world)) {
    results.push_back(measure(*offloading, mpi_all_reduce, check_all_reduce, bytes));
  }
  const std::initializer_list<std::pair<const char*, Check>> others{
      {"all_reduce, allocate_shared", check_all_reduce_shared},
      {"all_reduce_coalesced", check_all_reduce_coalesced},
      {"reduce", check_reduce},
      {"reduce_scatter", check_reduce_scatter},
      {"broadcast", check_broadcast},
      {"broadcast_coalesced", check_broadcast_coalesced},
      {"all_gather", check_all_gather},
      {"gather", check_gather},
      {"scatter", check_scatter},
      {"all_to_all", check_all_to_all},
      {"send and recv, in a ring", check_ring},
      {"all_gather_object", check_all_gather_object},
  };
  for (const auto& [name, check] : others) results.push_back(measure(world, name, check, bytes));
  if (all_have_gpus(world)) {
    results.push_back(measure(world, "all_reduce, on GPUs", check_all_reduce_on_gpu, bytes));
    results.push_back(measure(world, "broadcast, on GPUs", check_broadcast_on_gpu, bytes));
  }
  return results;
}

}  // namespace cohort::info
