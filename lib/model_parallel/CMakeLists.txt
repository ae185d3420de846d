target_sources(cohort PRIVATE
  autograd_context.cpp
  context_state.cpp
  contexts.cpp
  coordinator.cpp
  distributed_optimizer.cpp
  enable.cpp
  foreign_autograd.cpp
  local_engine.cpp
  native_engine.cpp
  optimizer_kinds.cpp
  owned_optimizer.cpp
  part_gradient.cpp
  participant.cpp
  pass_share.cpp
  remote_module.cpp
  tracking.cpp)
