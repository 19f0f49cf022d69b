// The routines of gpu.h in PTX, for Turing and later.
#include <fmt/core.h>

#include "aot/tools/probe/gpu.h"

namespace ingot::probe {
namespace {

using enum Routine::Kind;

/// The body leaves its result in %result. For an image, %input is a texture object.
std::string kernel(const std::string& body) {
  return fmt::format(R"(.version 6.5
.target sm_75
.address_size 64
.visible .entry probe(.param .u64 input, .param .u64 output, .param .u32 trips, .param .u32 argument)
.maxntid {}
.minnctapersm 1
{{
  .reg .b64 %input, %output, %address;
  .reg .b32 %trips, %argument, %thread, %lane, %index, %result;
  .reg .pred %condition;
  ld.param.u64 %input, [input];
  ld.param.u64 %output, [output];
  ld.param.u32 %trips, [trips];
  ld.param.u32 %argument, [argument];
  mov.u32 %lane, %tid.x;
  mov.u32 %thread, %ctaid.x;
  mov.u32 %index, %ntid.x;
  mad.lo.u32 %thread, %thread, %index, %lane;
{}  mad.wide.u32 %address, %thread, 4, %output;
  st.global.b32 [%address], %result;
  ret;
}}
)",
                     block_threads, body);
}

/// Makes at least one trip.
std::string loop(const char* label, const std::string& body) {
  return fmt::format(R"({0}:
  .pragma "nounroll";
{1}  sub.u32 %trips, %trips, 1;
  setp.ne.u32 %condition, %trips, 0;
  @%condition bra {0};
)",
                     label, body);
}

std::string chase_body() {
  return "  mov.u32 %result, %argument;\n" +
         loop("again", R"(  mad.wide.u32 %address, %result, 4, %input;
  ld.global.u32 %result, [%address];
)");
}

std::string copy_to_shared() {
  static_assert(small_side * small_side <= block_threads);
  return fmt::format(R"(  .shared .align 16 .b8 copy[{}];
  .reg .b32 %copy;
  mov.u32 %copy, copy;
  setp.lt.u32 %condition, %lane, {};
  mad.wide.u32 %address, %lane, 16, %input;
  mad.lo.u32 %index, %lane, 16, %copy;
  @%condition ld.global.v4.f32 {{%p0, %p1, %p2, %p3}}, [%address];
  @%condition st.shared.v4.f32 [%index], {{%p0, %p1, %p2, %p3}};
  bar.sync 0;
)",
                     small_side * small_side * 16, small_side * small_side);
}

/// Of the pixel at %index in this thread's row.
const char* read_pixel(Routine::Kind kind) {
  if (kind == read_image)
    return "  tex.2d.v4.f32.s32 {%p0, %p1, %p2, %p3}, [%input, {%index, %y}];\n";
  if (kind == read_local) {
    return R"(  add.u32 %index, %index, %row;
  mad.lo.u32 %index, %index, 16, %copy;
  ld.shared.v4.f32 {%p0, %p1, %p2, %p3}, [%index];
)";
  }
  return R"(  add.u32 %index, %index, %row;
  mad.wide.u32 %address, %index, 16, %input;
  ld.global.v4.f32 {%p0, %p1, %p2, %p3}, [%address];
)";
}

std::string read_body(Routine::Kind kind) {
  std::string text = R"(  .reg .f32 %p<4>, %sum<4>;
  .reg .b32 %x, %y, %row;
  and.b32 %x, %thread, 7;
  shr.u32 %y, %thread, 3;
  and.b32 %y, %y, %argument;
  mad.lo.u32 %row, %y, %argument, %y;
)";
  if (kind == read_local) text += copy_to_shared();
  std::string read = fmt::format("  and.b32 %index, %x, %argument;\n{}", read_pixel(kind));
  for (int i = 0; i < 4; ++i) {
    text += fmt::format("  mov.f32 %sum{}, 0.0;\n", i);
    read += fmt::format("  add.f32 %sum{0}, %sum{0}, %p{0};\n", i);
  }
  std::string trip;
  for (int i = 0; i < reads_per_trip; ++i) trip += read + "  add.u32 %x, %x, 8;\n";
  return text + loop("again", trip) + R"(  add.f32 %sum0, %sum0, %sum1;
  add.f32 %sum2, %sum2, %sum3;
  add.f32 %result, %sum0, %sum2;
)";
}

std::string arithmetic_loop(const Routine& routine, const char* label, const char* operands) {
  std::string trip;
  for (int i = 0; i < routine.rounds() * routine.values; ++i) {
    trip += fmt::format("  fma.rn.f32 %v{0}, %v{0}, {1};\n", i % routine.values, operands);
  }
  return loop(label, trip);
}

std::string arithmetic_body(const Routine& routine) {
  std::string text = fmt::format(R"(  .reg .f32 %a, %b, %start, %v<{}>;
  ld.global.f32 %a, [%input];
  ld.global.f32 %b, [%input + 4];
  and.b32 %index, %thread, 31;
  mad.wide.u32 %address, %index, 4, %input;
  ld.global.f32 %start, [%address];
)",
                                 routine.values);
  for (int i = 0; i < routine.values; ++i)
    text += fmt::format("  add.f32 %v{0}, %start, {0}.0;\n", i);
  if (routine.kind == diverge) {
    text += R"(  and.b32 %index, %thread, %argument;
  setp.eq.u32 %condition, %index, 0;
  @%condition bra again;
)";
    text += arithmetic_loop(routine, "swapped", "%b, %a") + "  bra total;\n";
  }
  text += arithmetic_loop(routine, "again", "%a, %b") + "total:\n  mov.b32 %result, %v0;\n";
  for (int i = 1; i < routine.values; ++i)
    text += fmt::format("  add.f32 %result, %result, %v{};\n", i);
  return text;
}

}  // namespace

std::string ptx_source(const Routine& routine) {
  if (routine.kind == chase) return kernel(chase_body());
  return kernel(routine.values > 0 ? arithmetic_body(routine) : read_body(routine.kind));
}

}  // namespace ingot::probe
