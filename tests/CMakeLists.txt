include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)

foreach(folder core tensor autograd comm nn optim io data_parallel examples project)
  add_subdirectory(${folder})
endforeach()
