target_sources(cohort PRIVATE
  agent.cpp
  agent_endpoint.cpp
  call_table.cpp
  calling.cpp
  codec.cpp
  device_hook.cpp
  ending.cpp
  engine.cpp
  handler_thread.cpp
  rendezvous.cpp
  scheduler.cpp
  serving.cpp
  stack.cpp
  stack_overflow.cpp
  stall_detector.cpp
  termination_detector.cpp
  worker_names.cpp)
