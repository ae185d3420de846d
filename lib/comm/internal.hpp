#pragma once

// What the layers above may use of this one, beside its public headers. They include no other
// header of lib/comm/, so this list shows what a change here can affect.

// Byte spans, reductions, the wording of errors, and facts about the host.
#include "comm/base/bytes.hpp"
#include "comm/base/check_failure.hpp"
#include "comm/base/machine.hpp"
#include "comm/base/reduction.hpp"
#include "comm/base/wording.hpp"

// Calling MPI, and sharing memory within a host.
#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "comm/transport/mpi/communicator.hpp"
#include "comm/transport/mpi/process.hpp"
#include "comm/transport/mpi/transfer.hpp"
#include "comm/transport/shm/budget.hpp"
#include "comm/transport/shm/segment.hpp"
#include "comm/transport/shm/shared_arrays.hpp"

// Writing a collective of one's own.
#include "comm/engine/blocks.hpp"
#include "comm/engine/channel.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/engine/launch.hpp"

// The same on GPUs.
#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/transport/gpu/arithmetic.hpp"
#include "comm/transport/gpu/streams.hpp"

// Messages of one's own, and objects in them.
#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/p2p/endpoint.hpp"

// Opening a channel, and ending a job.
#include "comm/runtime/bootstrap.hpp"
#include "comm/runtime/ending.hpp"
#include "comm/runtime/own_program.hpp"
#include "comm/runtime/tracing_hooks.hpp"
