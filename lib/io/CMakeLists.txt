target_sources(cohort PRIVATE file.cpp json.cpp other_formats.cpp safetensors.cpp safetensors_header.cpp)
