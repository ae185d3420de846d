target_sources(cohort PRIVATE
  activation.cpp
  config.cpp
  dense_engine.cpp
  dense_model.cpp
  description_object.cpp
  drift.cpp
  fields.cpp
  follower.cpp
  model_engine.cpp
  model_kinds.cpp
  overlap.cpp
  packed_layer.cpp
  predictor.cpp
  predictor_state.cpp
  publish.cpp
  saves.cpp
  scaler.cpp
  statistics.cpp
  trainer.cpp
  trainer_state.cpp)

# An exponential is one long chain of dependent operations. These options interleave several, which
# saves a third of a float32 tanh on a Xeon and changes no result. clang-tidy refuses them.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CXX_CLANG_TIDY)
  set(interleave -funroll-loops --param=max-unroll-times=4 --param=max-unrolled-insns=400
                 --param=max-average-unrolled-insns=400 -fschedule-insns -fsched-pressure)
  set_source_files_properties(activation.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_OPTIONS "${interleave}")
endif()
