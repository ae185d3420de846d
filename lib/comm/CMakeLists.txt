target_sources(cohort PRIVATE
  base/machine.cpp
  base/reduction.cpp
  base/reduction_loops.cpp
  base/settings.cpp
  base/wording.cpp
  collectives/all_reduce.cpp
  collectives/all_to_all.cpp
  collectives/barrier.cpp
  collectives/broadcast.cpp
  collectives/broadcast_overlaps.cpp
  collectives/gather.cpp
  collectives/gpu_messages.cpp
  collectives/messages.cpp
  collectives/objects/collectives.cpp
  collectives/objects/point_to_point.cpp
  collectives/objects/serialised_object.cpp
  collectives/point_to_point.cpp
  collectives/reduce.cpp
  collectives/scatter.cpp
  engine/blocks.cpp
  engine/channel.cpp
  engine/collective_check.cpp
  engine/check_failure.cpp
  engine/gpu/launch_queue.cpp
  engine/gpu/routes.cpp
  engine/gpu/staged_transport.cpp
  engine/gpu/stream_sync.cpp
  engine/overlaps.cpp
  engine/shapes.cpp
  engine/staging.cpp
  engine/work_queue.cpp
  health/health_monitor.cpp
  health/network_failure_detector.cpp
  health/node_failure_detector.cpp
  health/watchdog.cpp
  p2p/endpoint.cpp
  p2p/matching_engine.cpp
  p2p/receive_pool.cpp
  runtime/allocate_shared.cpp
  runtime/bootstrap.cpp
  runtime/ending.cpp
  runtime/group.cpp
  runtime/run.cpp
  runtime/runtime.cpp
  runtime/stop_request.cpp
  transport/gpu/arithmetic.cpp
  transport/gpu/buckets.cpp
  transport/gpu/nccl_copy.cpp
  transport/gpu/nccl_reduce.cpp
  transport/gpu/shared_communicator.cpp
  transport/gpu/streams.cpp
  transport/gpu/teardown.cpp
  transport/mpi/blocking_call_watchdog.cpp
  transport/mpi/communicator.cpp
  transport/mpi/network_all_reduce.cpp
  transport/mpi/network_broadcast.cpp
  transport/mpi/network_check.cpp
  transport/mpi/network_exchange.cpp
  transport/mpi/network_reduce.cpp
  transport/mpi/process.cpp
  transport/mpi/reducing_exchange.cpp
  transport/mpi/transfer.cpp
  transport/shm/budget.cpp
  transport/shm/node_communicator.cpp
  transport/shm/node_copy.cpp
  transport/shm/node_reduce.cpp
  transport/shm/ring.cpp
  transport/shm/segment.cpp
  transport/shm/shared_arrays.cpp)
cohort_add_kernels(transport/gpu/arithmetic_kernels.cu)

if(COHORT_WITH_NCCL)
  target_sources(cohort PRIVATE transport/nccl/communicator.cpp)
  cohort_add_vendor_sources(transport/nccl/library.cpp)
  set_source_files_properties(transport/nccl/communicator.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_OPTIONS -isystem${COHORT_NCCL_INCLUDE_DIR})
  set_source_files_properties(transport/nccl/library.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_DEFINITIONS COHORT_NCCL_LIBRARY="${COHORT_NCCL_LIBRARY}")
else()
  target_sources(cohort PRIVATE transport/nccl/absent.cpp)
endif()
