target_sources(cohort PRIVATE
  access.cpp calls.cpp heap.cpp lifetimes.cpp local.cpp one_sided.cpp owner_lock.cpp pending.cpp
  references.cpp selection.cpp user_reference.cpp value.cpp weights.cpp window.cpp write_backlog.cpp)
