target_sources(cohort PRIVATE
  api/predictor.cpp
  api/trainer.cpp
  cpu/kernels_baseline.cpp
  cpu/packed_constants.cpp
  cpu/program.cpp
  cpu/schedule.cpp
  graph/array.cpp
  graph/gradient.cpp
  graph/graph.cpp
  model/array_wording.cpp
  model/config.cpp
  model/dense_model.cpp
  model/description_object.cpp
  model/fields.cpp
  model/file_format.cpp
  model/graph_model.cpp
  model/model_kinds.cpp
  model/native_model.cpp
  model/scaler.cpp
  model/statistics.cpp
  onnx/builder.cpp
  onnx/importer.cpp
  onnx/layer_operators.cpp
  onnx/math_operators.cpp
  onnx/operators.cpp
  onnx/reader.cpp
  onnx/shape_operators.cpp
  onnx/writer.cpp
  prediction/graph_engine.cpp
  prediction/independence.cpp
  prediction/library_engine.cpp
  prediction/model_engine.cpp
  prediction/model_file.cpp
  prediction/overlap.cpp
  prediction/predictor_state.cpp
  training/drift.cpp
  training/export.cpp
  training/follower.cpp
  training/publish.cpp
  training/saves.cpp
  training/trainer_state.cpp)
target_include_directories(cohort SYSTEM PRIVATE ${COHORT_PROTOZERO_INCLUDE_DIR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(cohort PRIVATE cpu/kernels_avx2.cpp cpu/kernels_avx512.cpp)
  set_source_files_properties(cpu/kernels_avx2.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(cpu/kernels_avx512.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512dq;-mavx512vl;-mfma")
endif()
# An option keeps it out of the unity build, where its short local names would meet others.
set_source_files_properties(cpu/kernels_baseline.cpp TARGET_DIRECTORY cohort
                            PROPERTIES COMPILE_OPTIONS "${cohort_library_options}")
