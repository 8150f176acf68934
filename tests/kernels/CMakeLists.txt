add_subdirectory(../stand_in ../stand_in)

# The op tests are compiled once, and linked with each back end.
file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
file(GLOB op_test_sources CONFIGURE_DEPENDS ops/*_test.cpp)
add_library(op_harness OBJECT EXCLUDE_FROM_ALL ${harness_sources})
add_library(op_tests OBJECT EXCLUDE_FROM_ALL ${op_test_sources})
foreach(target op_harness op_tests)
  target_link_libraries(${target} PUBLIC cpu_kernels GTest::gtest)
  ringtune_compile_in_batches(${target})
endforeach()

function(kernel_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINKS)
  ringtune_test_program(${name} ${arg_UNPARSED_ARGUMENTS} LINKS op_harness op_tests ${arg_LINKS})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

file(GLOB cpu_test_sources CONFIGURE_DEPENDS cpu/*_test.cpp)
kernel_tests(cpu_kernel_tests backends/cpu.cpp backends/host_memory.cpp ${cpu_test_sources})
target_compile_options(cpu_kernel_tests PRIVATE -fopenmp-simd)
# A thread that spins while it waits holds up the others on a busy machine.
set_tests_properties(cpu_kernel_tests PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# Of the tests, only those with kernels of their own are compiled with the sanitizers.
add_library(stand_in_model_tests OBJECT EXCLUDE_FROM_ALL stand_in/model_test.cpp)
target_link_libraries(stand_in_model_tests PRIVATE stand_in_cuda sanitizers GTest::gtest)
target_compile_options(stand_in_model_tests PRIVATE -O0)
kernel_tests(stand_in_kernel_tests backends/stand_in.cpp backends/host_memory.cpp stand_in/large_index_test.cpp
             stand_in/launch_record.cpp LINKS stand_in_model_tests sanitized_stand_in_kernels)

set(launch_record ${CMAKE_CURRENT_BINARY_DIR}/launched_kernels.txt)
add_test(NAME every_kernel_ran COMMAND ${RINGTUNE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/check_kernels_ran.py
                                       ${PROJECT_SOURCE_DIR} $<TARGET_FILE:stand_in_kernel_tests> ${launch_record})
set_tests_properties(stand_in_kernel_tests PROPERTIES FIXTURES_SETUP launches
                     ENVIRONMENT RINGTUNE_LAUNCH_RECORD=${launch_record})
set_tests_properties(every_kernel_ran PROPERTIES FIXTURES_REQUIRED launches)

if(RINGTUNE_HAS_CUDA)
  kernel_tests(gpu_kernel_tests backends/gpu.cpp LINKS cuda_kernels)
  set_tests_properties(gpu_kernel_tests PROPERTIES SKIP_RETURN_CODE 77)
endif()

ringtune_test_program(libtorch_tests attention_test.cpp products_test.cpp LINKS devices gpu_attention GTest::gtest_main)
ringtune_use_torch(libtorch_tests)
ringtune_compile_in_batches(libtorch_tests)
add_test(NAME libtorch_tests COMMAND libtorch_tests --gtest_brief=1)
set_tests_properties(libtorch_tests PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
add_test(NAME products_without_avx512 COMMAND libtorch_tests --gtest_brief=1 --gtest_filter=Products.*)
set_tests_properties(products_without_avx512 PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;ONEDNN_MAX_CPU_ISA=AVX2")

ringtune_test_program(adamw_8bit_probe adamw_8bit_probe.cpp LINKS cpu_kernels stand_in_kernels)
ringtune_test_program(nf4_probe nf4_probe.cpp LINKS cpu_kernels stand_in_kernels)

# Unoptimised tests compile in half the time. The harness holds their longest loops.
target_compile_options(op_tests PRIVATE -O0)
set_source_files_properties(${cpu_test_sources} stand_in/large_index_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
