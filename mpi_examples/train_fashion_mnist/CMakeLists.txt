add_library(fashion_mnist_dataset STATIC dataset.cpp)
cohort_target_defaults(fashion_mnist_dataset)
target_include_directories(fashion_mnist_dataset INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fashion_mnist_dataset PUBLIC cohort::cohort PRIVATE fmt::fmt)
# Given the system's zlib by its path, CMake warns wherever LibTorch's folder has another.
cmake_path(GET ZLIB_LIBRARY_RELEASE PARENT_PATH zlib_directory)
if(zlib_directory IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  target_include_directories(fashion_mnist_dataset SYSTEM PRIVATE ${ZLIB_INCLUDE_DIRS})
  target_link_libraries(fashion_mnist_dataset PRIVATE z)
else()
  target_link_libraries(fashion_mnist_dataset PRIVATE ZLIB::ZLIB)
endif()

add_executable(train_fashion_mnist main.cpp options.cpp progress.cpp recovery.cpp)
cohort_target_defaults(train_fashion_mnist)
target_link_libraries(train_fashion_mnist PRIVATE fashion_mnist_dataset CLI11::CLI11 fmt::fmt)
# CLI11 is slow to optimise and runs once.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)
