target_sources(cohort PRIVATE
  agent.cpp
  call_table.cpp
  calling.cpp
  census.cpp
  courier.cpp
  device_hook.cpp
  ending.cpp
  engine.cpp
  offers.cpp
  roster.cpp
  scheduler.cpp
  serving.cpp
  stack.cpp
  transport.cpp)
