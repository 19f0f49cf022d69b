# cmake -S examples/cmake -B out -DCMAKE_PREFIX_PATH=<where Ingot is installed>
cmake_minimum_required(VERSION 3.20)
project(ingot_example C)

set(MODEL ../../testdata/shapes/model.onnx CACHE STRING "The model to compile")
set(TARGETS cpu CACHE STRING "What to compile it for")
set(BUDGETS arena_bytes=64K kernel_count=16 CACHE STRING "What fails the build")
set(TUNING "" CACHE STRING "Tables from `ingot tune`")
set(OPTIONS "" CACHE STRING "Other flags, such as --precision=int8")
set(CALIBRATION "" CACHE STRING "A table from `ingot calibrate`")

find_package(Ingot REQUIRED)

# A bundle as a file: out/run_bundle out/model.bundle
ingot_add_bundle(model MODEL "${MODEL}" TARGETS ${TARGETS} BUDGETS ${BUDGETS} TUNING ${TUNING}
  OPTIONS ${OPTIONS} CALIBRATION ${CALIBRATION})
add_executable(run_bundle ../run_bundle.c)
target_link_libraries(run_bundle PRIVATE Ingot::loader)

# A bundle inside the program: out/embedded
ingot_add_bundle(shapes MODEL "${MODEL}" TARGETS ${TARGETS} OPTIONS --strip EMBED)
add_executable(embedded ../embedded.c)
target_link_libraries(embedded PRIVATE shapes Ingot::loader)

# An object file, with no loader: out/linked
if(NOT WIN32)
  ingot_add_bundle(classifier MODEL "${MODEL}" OBJECT)
  add_executable(linked ../linked.c)
  target_link_libraries(linked PRIVATE classifier)
endif()
