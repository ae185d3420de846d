target_sources(cohort PRIVATE
  autograd_context.cpp
  context_state.cpp
  contexts.cpp
  coordinator.cpp
  enable.cpp
  native_engine.cpp
  part_gradient.cpp
  participant.cpp
  pass_share.cpp
  tracking.cpp)
