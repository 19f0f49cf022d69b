// The routines of gpu.h in OpenCL C 1.2.
#include <fmt/core.h>

#include "aot/tools/probe/gpu.h"

namespace ingot::probe {
namespace {

using enum Routine::Kind;

std::string kernel(const char* input, const char* output, const std::string& body) {
  return fmt::format(
      "kernel void probe({} input, global {}* output, uint trips, uint argument) {{\n"
      "  const uint thread = get_global_id(0);\n{}}}\n",
      input, output, body);
}

std::string chase_kernel() {
  return kernel("global const uint*", "uint", R"(  uint at = argument;
  for (uint trip = 0; trip < trips; ++trip) at = input[at];
  output[thread] = at;
)");
}

std::string read_kernel(Routine::Kind kind) {
  std::string body;
  const char* read = "input[row + (x & argument)]";
  if (kind == read_image) {
    body =
        "  const sampler_t sampler =\n"
        "      CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;\n";
    read = "read_imagef(input, sampler, (int2)(x & argument, y))";
  } else if (kind == read_local) {
    body = fmt::format(R"(  local float4 copy[{0}];
  for (uint i = get_local_id(0); i < {0}; i += get_local_size(0)) copy[i] = input[i];
  barrier(CLK_LOCAL_MEM_FENCE);
)",
                       small_side * small_side);
    read = "copy[row + (x & argument)]";
  }
  body += R"(  const uint y = (thread >> 3) & argument, row = y * (argument + 1);
  uint x = thread & 7;
  float4 sum = 0;
  for (uint trip = 0; trip < trips; ++trip) {
)";
  for (int i = 0; i < reads_per_trip; ++i) body += fmt::format("    sum += {}; x += 8;\n", read);
  body += "  }\n  output[thread] = sum.x + sum.y + sum.z + sum.w;\n";
  return kernel(kind == read_image ? "read_only image2d_t" : "global const float4*", "float", body);
}

std::string arithmetic_loop(const Routine& routine, const char* operands) {
  std::string text = "  for (uint trip = 0; trip < trips; ++trip) {\n";
  for (int i = 0; i < routine.rounds() * routine.values; ++i) {
    text += fmt::format("    v{0} = mad(v{0}, {1});\n", i % routine.values, operands);
  }
  return text + "  }\n";
}

std::string arithmetic_kernel(const Routine& routine) {
  std::string body = "  const float a = input[0], b = input[1], start = input[thread & 31];\n";
  for (int i = 0; i < routine.values; ++i) body += fmt::format("  float v{0} = start + {0};\n", i);
  const std::string loop = arithmetic_loop(routine, "a, b");
  body += routine.kind == diverge
              ? fmt::format("  if (thread & argument) {{\n{}  }} else {{\n{}  }}\n",
                            arithmetic_loop(routine, "b, a"), loop)
              : loop;
  for (int i = 1; i < routine.values; ++i) body += fmt::format("  v0 += v{};\n", i);
  return kernel("global const float*", "float", body + "  output[thread] = v0;\n");
}

}  // namespace

std::string opencl_source(const Routine& routine) {
  if (routine.kind == chase) return chase_kernel();
  return routine.values > 0 ? arithmetic_kernel(routine) : read_kernel(routine.kind);
}

}  // namespace ingot::probe
