# The module that reads Parquet, on the Arrow libraries of RINGTUNE_PYTHON's pyarrow wheel. Nothing links it:
# the program loads it when it meets a Parquet file.
ringtune_find_python_package(ARROW_ROOT pyarrow)
file(GLOB ARROW_LIBRARIES ${ARROW_ROOT}/libarrow.so.* ${ARROW_ROOT}/libparquet.so.*)
if(NOT ARROW_LIBRARIES)
  message(NOTICE "${RINGTUNE_PYTHON} has no pyarrow wheel, so this build does not read Parquet.")
  return()
elseif(ARROW_LIBRARIES MATCHES "libarrow\\.so\\.([0-9]+)" AND CMAKE_MATCH_1 LESS 2100)
  message(NOTICE "${RINGTUNE_PYTHON} has a pyarrow older than 21, so this build does not read Parquet.")
  return()
endif()

add_library(ringtune_parquet MODULE core/data/read/parquet_module/rows.cpp)
target_include_directories(ringtune_parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(ringtune_parquet SYSTEM PRIVATE ${ARROW_ROOT}/include)
target_link_libraries(ringtune_parquet PRIVATE ${ARROW_LIBRARIES})
