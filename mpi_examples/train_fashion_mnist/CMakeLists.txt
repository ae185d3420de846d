add_executable(train_fashion_mnist dataset.cpp main.cpp options.cpp progress.cpp)
cohort_target_defaults(train_fashion_mnist)
target_link_libraries(train_fashion_mnist PRIVATE cohort::cohort CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
# CLI11 is slow to optimise and runs once.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)
