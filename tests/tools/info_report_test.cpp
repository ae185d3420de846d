// What cohort-info says about jobs that no test machine can hold.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "cohort-info/advice.hpp"
#include "cohort-info/report.hpp"

namespace cohort::info {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// A job with nothing to improve: hosts of four cores, each with a rank bound to it.
Findings ideal_job(int ranks = 8) {
  Findings job;
  job.thread_level = "multiple";
  for (int rank = 0; rank < ranks; ++rank) {
    job.ranks.push_back({.host = "node" + std::to_string(rank / 4),
                         .machine = static_cast<std::uint64_t>(rank / 4),
                         .ranks_on_host = 4,
                         .processor = {"Model", "avx512", "avx512", {rank % 4}, 4, 1},
                         .shared_memory = {4, true, "", "/dev/shm", std::int64_t{1} << 36},
                         .blas = {"OpenBLAS 0.3.21", "SkylakeX", true, 1, 100, true}});
  }
  job.checks = {{own_all_reduce, 1e-6, 1e-3, 1 << 20, {}},
                {mpi_all_reduce, 1e-6, 2e-3, 1 << 20, {}}};
  return job;
}

/// All advice, as "topic: text" lines.
std::string advice_for(const Findings& job) {
  std::string lines;
  for (const Advice& piece : advise(job)) lines += piece.topic + ": " + piece.text + "\n";
  return lines;
}

/// The advice after `change` to the four ranks of the second host, which must be one piece.
template <class Change>
std::string advice_after(Change change) {
  Findings job = ideal_job();
  std::for_each(job.ranks.begin() + 4, job.ranks.end(), change);
  EXPECT_LE(advise(job).size(), 1U) << advice_for(job);
  return advice_for(job);
}

auto says(const std::string& topic, const char* remedy) {
  return AllOf(testing::StartsWith(topic + ": On ranks 4-7, "), HasSubstr(remedy));
}

TEST(Advice, IsSilentOnAnIdealJob) { EXPECT_EQ(advice_for(ideal_job()), ""); }

TEST(Advice, ComparesBlasKernelsWithTheCpu) {
  const auto with = [](const char* kernels, const char* simd, bool selectable = true) {
    return advice_after([=](Rank& rank) {
      rank.blas.kernels = kernels;
      rank.blas.kernels_selectable = selectable;
      rank.processor.simd = rank.processor.best_simd = simd;
    });
  };
  EXPECT_THAT(with("Prescott", "avx512"), says("blas_kernels", "OPENBLAS_CORETYPE=SkylakeX"));
  EXPECT_THAT(with("Zen", "avx512"), says("blas_kernels", "OPENBLAS_CORETYPE=SkylakeX"));
  EXPECT_THAT(with("Barcelona", "avx2"), says("blas_kernels", "OPENBLAS_CORETYPE=Haswell"));
  EXPECT_THAT(with("NEHALEM", "avx2", false), says("blas_kernels", "DYNAMIC_ARCH=1"));
  EXPECT_EQ(with("Zen", "avx2"), "");
  EXPECT_EQ(with("Nehalem", "baseline"), "");
  EXPECT_EQ(with("NotYetInvented", "avx512"), "");
  EXPECT_EQ(with("", "avx512"), "");
}

TEST(Advice, TellsUnboundRanksFromTooMany) {
  const auto on = [](const std::vector<int>& cores) {
    return advice_after([&](Rank& rank) { rank.processor.cores = cores; });
  };
  EXPECT_THAT(on({0, 1, 2, 3}), says("binding", "--bind-to core"));
  EXPECT_THAT(on({0, 1, 2}), says("oversubscription", "one rank a core"));
}

TEST(Advice, NoticesIdleCoresButNotIdleHardwareThreads) {
  EXPECT_THAT(advice_after([](Rank& rank) { rank.processor.online_cores = 64; }),
              says("idle_cores", "4 of the host's 64 cores"));
  EXPECT_EQ(advice_after([](Rank& rank) { rank.processor.online_cores = 8; }), "");
}

TEST(Advice, NoticesLittleRoomAndManyThreads) {
  EXPECT_THAT(advice_after([](Rank& rank) { rank.shared_memory.free_bytes = 60 << 20; }),
              says("room", "only 60 MiB"));
  EXPECT_THAT(advice_after([](Rank& rank) { rank.blas.threads = 4; }),
              says("blas_threads", "OPENBLAS_NUM_THREADS=1"));
}

TEST(Advice, NoticesALauncherOfAnotherMpi) {
  Findings job = ideal_job(1);
  job.launched_processes = 8;
  EXPECT_THAT(advice_for(job), HasSubstr("launcher: The launcher started 8 processes"));
}

TEST(Advice, NoticesThatThreadLevelMultipleLosesTheNetwork) {
  Findings job = ideal_job();
  job.serialized_ring = {"", 2e-6, 1e-4, 1 << 20, {}};
  job.mpi_ring = {"", 3e-6, 1.1e-4, 1 << 20, {}};
  EXPECT_EQ(advice_for(job), "");
  job.mpi_ring.large_seconds = 8e-4;
  EXPECT_THAT(advice_for(job), AllOf(HasSubstr("thread_level: "), HasSubstr("large ones 8.0 times"),
                                     HasSubstr("COHORT_THREAD_LEVEL=serialized")));
  job.mpi_ring = {"", 4e-5, 1e-4, 1 << 20, {}};
  EXPECT_THAT(advice_for(job), HasSubstr("small messages took 20.0 times"));
  Findings crowded = job;
  for (Rank& rank : crowded.ranks) rank.processor.cores = {0};
  EXPECT_THAT(advice_for(crowded), testing::Not(HasSubstr("thread_level")));
  job.ranks.resize(4);  // One host, which needs no network.
  EXPECT_EQ(advice_for(job), "");
}

TEST(Advice, RecommendsTheAllReduceOfMpiOnlyIfFasterAndRight) {
  Findings job = ideal_job();
  job.checks[1].large_seconds = 0.5e-3;
  EXPECT_THAT(advice_for(job), AllOf(HasSubstr("2.0 times"), HasSubstr("COHORT_MPI_ALL_REDUCE")));
  job.checks[1].wrong_ranks = {3};
  EXPECT_EQ(advice_for(job), "");
}

TEST(Report, AWrongMatrixProductFailsTheJob) {
  Findings job = ideal_job();
  EXPECT_TRUE(job.all_correct());
  job.ranks[5].blas.correct = false;
  EXPECT_FALSE(job.all_correct());
  EXPECT_THAT(as_text(job),
              HasSubstr("rank 5: OpenBLAS 0.3.21, SkylakeX kernels, 1 thread, WRONG"));
}

TEST(Report, StaysShortAtTenThousandUnlikeRanks) {
  Findings job = ideal_job(10'000);
  for (int rank = 0; rank < 10'000; rank += 2) {
    Rank& odd_one = job.ranks[rank];
    odd_one.processor.model = "Model " + std::to_string(rank);
    odd_one.shared_memory.ranks = 1;
    odd_one.shared_memory.why_not = "it failed on rank " + std::to_string(rank);
    odd_one.blas.kernels = "Prescott";
    job.checks[0].wrong_ranks.push_back(rank);
  }

  const std::string text = as_text(job);
  EXPECT_LT(text.size(), 4000U) << text;
  EXPECT_THAT(text, HasSubstr("10000 ranks on 2500 hosts"));
  EXPECT_THAT(text, HasSubstr("and 2496 more"));

  const std::string json = as_json(job);
  EXPECT_LT(json.size(), 8000U) << json;
  EXPECT_EQ(nlohmann::json::parse(json)["hosts"]["count"], 2500);
}

}  // namespace
}  // namespace cohort::info
