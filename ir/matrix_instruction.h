// The table of CPU matrix instructions. A target lists the rows that it has, generators read a
// row's shape and cost, and the emitter has one case for each opcode.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/dtype.h"

namespace ingot {

enum class MatrixOpcode : uint8_t {
  fma,           // lane by lane, for any float type
  multiply_add,  // the same as two operations, for any type
  pmaddwd,
  pmaddubsw,  // saturates, so its two products must be known to fit
  vpdpbusd,
  vdpbf16ps,
  tdpbf16ps,  // AMX, with a row for each pair of types
  tdpbssd,
  tdpbsud,
  tdpbusd,
  tdpbuud,
  sdot,
  smmla,
  usmmla,
  bfmmla,
  fmla_f16,  // its sums are f16 too, so they must be short and scaled into range
  smlad,
  vmladava,
};

/// AMX's tile registers, which kernels always use at their full size.
inline constexpr int amx_registers = 8;
inline constexpr int amx_rows = 16;
inline constexpr int amx_row_bytes = 64;
inline constexpr int amx_bytes = amx_rows * amx_row_bytes;

/// sums[m][n] += A[m][k] × B[k][n]. The sums and A are row-major. If m is 1 the instruction works
/// lane by lane, so it takes a row of A for each of its n columns; a matmul broadcasts one.
struct MatrixInstruction {
  MatrixOpcode opcode = MatrixOpcode::multiply_add;
  std::string_view name;
  DType a = DType::f32;
  DType b = DType::f32;
  DType sums = DType::f32;
  int m = 1;
  int n = 1;
  int k = 1;

  int packing = k;         // B lies as [k / packing][n][packing]
  int steps_per_load = 1;  // above 1 if it can pick its A from a register that holds that many

  int operations = 1;   // 2 if the products need a register, and an addition of their own
  double cycles = 0.5;  // between the starts of two that are independent
  double latency = 4;

  /// Whether it is ordinary arithmetic, which a kernel writes as `instruction::Compute`.
  bool is_elementwise() const {
    return opcode == MatrixOpcode::fma || opcode == MatrixOpcode::multiply_add;
  }
  /// Whether its operands are in AMX's tile registers, rather than in vectors.
  bool is_amx() const { return m == amx_rows; }
};

/// The row for an opcode, with vector registers of that size. `dtype` is that of an elementwise
/// row.
MatrixInstruction matrix_instruction(MatrixOpcode opcode, int vector_bytes,
                                     DType dtype = DType::f32);

}  // namespace ingot
