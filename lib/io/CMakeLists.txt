target_sources(cohort PRIVATE file.cpp json.cpp safetensors.cpp safetensors_header.cpp)
