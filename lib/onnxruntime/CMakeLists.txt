add_library(cohort_onnxruntime session.cpp)
add_library(cohort::onnxruntime ALIAS cohort_onnxruntime)
cohort_library_defaults(cohort_onnxruntime)
set_target_properties(cohort_onnxruntime PROPERTIES EXPORT_NAME onnxruntime)

target_include_directories(cohort_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(cohort_onnxruntime SYSTEM PRIVATE ${cohort_onnxruntime_include})
target_link_libraries(cohort_onnxruntime PUBLIC cohort::ort cohort::cohort PRIVATE fmt::fmt)
cohort_always_link(cohort_onnxruntime)
