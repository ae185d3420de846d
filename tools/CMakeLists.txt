add_subdirectory(cohort-info)
