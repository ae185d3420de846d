target_sources(cohort PRIVATE file.cpp safetensors.cpp safetensors_header.cpp)
