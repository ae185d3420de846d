#pragma once

// What the layers above may use of this one, beside its public headers.

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"
#include "comm/base/wording.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "comm/transport/mpi/process.hpp"
#include "comm/transport/shm/segment.hpp"
#include "comm/transport/shm/shared_arrays.hpp"
