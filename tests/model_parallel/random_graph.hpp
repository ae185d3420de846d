#pragma once

#include <cohort/rpc/agent.hpp>

namespace cohort::test {

/// Collective, for an agent that has not started; it starts it. Each rank runs `count` seeded
/// programs that call, read and call back at random and leave many results unused. It expects the
/// gradients that the same programs give in one process. The ranks compute on `device`.
void expect_single_process_gradients(rpc::Agent& agent, int count, Device device);

}  // namespace cohort::test
