target_sources(cohort PRIVATE access.cpp calls.cpp cell.cpp heap.cpp holding.cpp ledger.cpp
                              lifetimes.cpp local.cpp one_sided.cpp pending.cpp references.cpp
                              selection.cpp value.cpp window.cpp write_backlog.cpp)
