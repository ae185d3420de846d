#pragma once

// Remote calls and references: see docs/rpc.md.

#include <cohort/rpc/agent.hpp>
