#include "ir/matrix_instruction.h"

#include <algorithm>
#include <array>

namespace ingot {

MatrixInstruction matrix_instruction(MatrixOpcode opcode, int vector_bytes, DType dtype) {
  using enum DType;
  using enum MatrixOpcode;
  const int lanes = std::max(1, vector_bytes / bytes(dtype));
  const int words = vector_bytes / 4;
  // clang-format off
  const auto table = std::to_array<MatrixInstruction>({
      //                             A      B      sums   m  n          k   packing
      //                                                                        steps per load
      //                                                                           operations, cycles
      {fma,          "fma",          dtype, dtype, dtype, 1, lanes,     1,  1,  1, 1, 0.5},
      {multiply_add, "multiply_add", dtype, dtype, dtype, 1, lanes,     1,  1,  1, 2, 1},
      {pmaddwd,      "pmaddwd",      i16,   i16,   i32,   1, words,     2,  2,  1, 2, 0.5},
      {pmaddubsw,    "pmaddubsw",    u8,    i8,    i16,   1, 2 * words, 2,  2,  1, 2, 0.5},
      {vpdpbusd,     "vpdpbusd",     u8,    i8,    i32,   1, words,     4,  4,  1, 1, 0.5},
      {vdpbf16ps,    "vdpbf16ps",    bf16,  bf16,  f32,   1, words,     2,  2,  1, 1, 0.5},
      {tdpbf16ps,    "tdpbf16ps",    bf16,  bf16,  f32,   16, 16,       32, 2,  1, 1, 16},
      {tdpbssd,      "tdpbssd",      i8,    i8,    i32,   16, 16,       64, 4,  1, 1, 16},
      {tdpbsud,      "tdpbsud",      i8,    u8,    i32,   16, 16,       64, 4,  1, 1, 16},
      {tdpbusd,      "tdpbusd",      u8,    i8,    i32,   16, 16,       64, 4,  1, 1, 16},
      {tdpbuud,      "tdpbuud",      u8,    u8,    i32,   16, 16,       64, 4,  1, 1, 16},
      {sdot,         "sdot",         i8,    i8,    i32,   1, 4,         4,  4,  4, 1, 0.5},
      {smmla,        "smmla",        i8,    i8,    i32,   2, 2,         8,  8,  1, 1, 0.5},
      {usmmla,       "usmmla",       u8,    i8,    i32,   2, 2,         8,  8,  1, 1, 0.5},
      {bfmmla,       "bfmmla",       bf16,  bf16,  f32,   2, 2,         4,  4,  1, 1, 0.5},
      {fmla_f16,     "fmla_f16",     f16,   f16,   f16,   1, 8,         1,  1,  8, 1, 0.5},
      {smlad,        "smlad",        i16,   i16,   i32,   1, 1,         2,  2,  1, 1, 1},
      {vmladava,     "vmladava",     i8,    i8,    i32,   1, 1,         16, 16, 1, 1, 2},
  });
  // clang-format on
  return *std::ranges::find(table, opcode, &MatrixInstruction::opcode);
}

}  // namespace ingot
