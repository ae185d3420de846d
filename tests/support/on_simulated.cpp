#include "simulator/simulator.hpp"
#include "support/gpu_test.hpp"

namespace cohort::test {

bool is_simulated() { return true; }
std::int64_t host_synchronizations() { return simulator::synchronizations(); }
std::int64_t kernel_launches() { return simulator::launches(); }

}  // namespace cohort::test
