// This program is also an NVTX tool, attached through the pointer that NVTX offers to those that
// are linked in. It sees what a profiler would.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <map>
#include <mutex>
#include <utility>

#include <cohort/autograd/autograd.hpp>
#include <cohort/core/trace.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/nn/linear.hpp>
#include <cohort/optim/sgd.hpp>

#include "core/trace/trace.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

struct Tool {
  std::mutex mutex;
  std::string domain;
  nvtxRangeId_t last = 0;
  std::map<nvtxRangeId_t, std::string> open;
  std::vector<std::string> ended;
};

Tool& tool() {
  static auto* const instance = new Tool;
  return *instance;
}

nvtxDomainHandle_t create_domain(const char* name) {
  tool().domain = name;
  return reinterpret_cast<nvtxDomainHandle_t>(&tool());
}

nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  const std::lock_guard lock(tool().mutex);
  EXPECT_EQ(static_cast<void*>(domain), &tool());
  EXPECT_EQ(attributes->size, sizeof(*attributes));
  EXPECT_EQ(attributes->messageType, NVTX_MESSAGE_TYPE_ASCII);
  tool().open[++tool().last] = attributes->message.ascii;
  return tool().last;
}

void end_range(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t range) {
  const std::lock_guard lock(tool().mutex);
  tool().ended.push_back(tool().open.at(range));
  tool().open.erase(range);
}

int attach(NvtxGetExportTableFunc_t get_table) {
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto install = [&](int slot, auto* function) {
    *table[slot] = reinterpret_cast<NvtxFunctionPointer>(reinterpret_cast<void*>(function));
  };
  install(NVTX_CBID_CORE2_DomainCreateA, create_domain);
  install(NVTX_CBID_CORE2_DomainRangeStartEx, start_range);
  install(NVTX_CBID_CORE2_DomainRangeEnd, end_range);
  return 1;
}

void train_a_step() {
  const nn::Linear model(4, 1);
  model.to(Device::cuda);
  const DistributedDataParallel ddp(world(), model);
  optim::Sgd optimizer(model.parameters(), {.lr = 0.1});
  const TraceRange range("mine");
  sum(ddp(Tensor::full({1, 4}, 1).to(Device::cuda))).backward();
  optimizer.step();
}

TEST(Nvtx, AProfilerSeesAStepWithoutATimeline) {
  train_a_step();
  const std::lock_guard lock(tool().mutex);
  EXPECT_EQ(tool().domain, "Cohort");
  EXPECT_THAT(tool().ended,
              testing::IsSupersetOf({"mine", "backward", "gradient reduction", "optimizer step"}));
  EXPECT_THAT(tool().open, testing::IsEmpty());
  EXPECT_THAT(detail::trace::take_snapshot().events, testing::IsEmpty());
}

TEST(Nvtx, ATimelineBesideItHasTheGpusBuckets) {
  detail::trace::start_recording(1000);
  train_a_step();
  std::vector<int> buckets;
  for (const auto& event : detail::trace::take_snapshot().events) {
    if (event.details.bucket >= 0) buckets.push_back(event.details.bucket);
  }
  EXPECT_THAT(buckets, testing::ElementsAre(0));
}

}  // namespace
}  // namespace cohort::test

extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = cohort::test::attach;
}
