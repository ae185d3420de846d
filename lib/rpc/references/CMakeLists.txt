target_sources(cohort PRIVATE cell.cpp heap.cpp ledger.cpp one_sided.cpp pending.cpp selection.cpp
                              value.cpp window.cpp)
