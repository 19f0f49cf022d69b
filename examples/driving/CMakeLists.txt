# cmake -S examples/driving -B out -DCMAKE_PREFIX_PATH=<where Ingot is installed>
cmake_minimum_required(VERSION 3.20)
project(driving C)

find_package(Ingot REQUIRED)
find_package(Python3 REQUIRED)

# A graph reads only files in its own folder, so it joins its weights in the build folder.
set(graph "${CMAKE_CURRENT_BINARY_DIR}/driving.json")
set(weights "${CMAKE_CURRENT_BINARY_DIR}/weights")
configure_file(driving.json "${graph}" COPYONLY)
add_custom_command(OUTPUT "${weights}/head.npy"
  COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/make_weights.py" "${weights}"
  DEPENDS make_weights.py
  VERBATIM)

# The device's processor and GPU, and the build machine for checking. A change to the model or to
# the compiler that costs more than a budget allows fails here, and names the kernels to blame.
ingot_add_bundle(driving
  MODEL "${graph}"
  DEPENDS "${weights}/head.npy"
  TARGETS cpu:aarch64 opencl cpu
  BUDGETS kernel_count=18 opencl/kernel_count=16 arena_bytes=512K state_bytes=256K weight_bytes=256K)

add_executable(drive drive.c)
target_link_libraries(drive PRIVATE Ingot::loader)
