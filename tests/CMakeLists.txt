find_package(GTest REQUIRED)
add_custom_target(test_programs)

# ringtune_test_program(NAME SOURCE... [LINKS target...]): built by `make test`, as build/tests/NAME.
function(ringtune_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINKS)
  add_executable(${name} EXCLUDE_FROM_ALL ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINKS})
  add_dependencies(test_programs ${name})
endfunction()

# ringtune_unit_tests(NAME FOLDER... [LINKS target...]): the folders' *_test.cpp files as one GoogleTest program.
function(ringtune_unit_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINKS)
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*_test.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  if(NOT sources)
    return()
  endif()
  ringtune_test_program(${name} ${sources} LINKS ${arg_LINKS} GTest::gmock GTest::gtest_main)
  ringtune_compile_in_batches(${name})
  target_compile_options(${name} PRIVATE -O0)  # halves the compile time
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

foreach(part support options ranks hub text chat data generate metrics report)
  ringtune_unit_tests(${part}_tests core/${part} LINKS ${part})
  # Probes expose one library to the Python tests, which compare it with a reference.
  file(GLOB probes CONFIGURE_DEPENDS core/${part}/*_probe.cpp)
  foreach(probe ${probes})
    cmake_path(GET probe STEM name)
    ringtune_test_program(${name} ${probe} LINKS ${part})
  endforeach()
endforeach()

target_link_libraries(options_probe PRIVATE data_sources)
target_link_libraries(generate_tests PRIVATE cpu_kernels)
target_link_libraries(search_probe PRIVATE cpu_kernels)

add_subdirectory(fuzz)
add_subdirectory(kernels)
add_subdirectory(simulated_gpu simulator)

ringtune_unit_tests(distributed_tests distributed kernels/devices LINKS placement watchdog)
ringtune_unit_tests(training_tests core/layers core/memory core/optim core/tasks core/batching core/train LINKS devices models train)

ringtune_test_program(ringtune_with_mishaps faults/main.cpp LINKS launcher)
ringtune_use_torch(ringtune_with_mishaps)

ringtune_test_program(forked fork_server/client.cpp)
add_library(fork_server MODULE EXCLUDE_FROM_ALL fork_server/server.cpp)
target_include_directories(fork_server PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fork_server PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(forked fork_server)

add_library(preloaded_faults MODULE EXCLUDE_FROM_ALL faults/preloaded.cpp)
# Only MPI's header: the launcher gets this library too.
target_include_directories(preloaded_faults SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(preloaded_faults PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(preloaded_faults PRIVATE -U_FORTIFY_SOURCE -Wno-shadow)  # flock is a struct too
target_link_libraries(preloaded_faults PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_programs preloaded_faults)
