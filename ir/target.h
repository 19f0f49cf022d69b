// What the compiler knows about a device. Instruction sets differ only by these data.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/matrix_instruction.h"

namespace ingot {

enum class Backend : uint8_t { cpu, cuda, opencl };

struct CpuTraits {
  std::string triple;                 // LLVM's, such as "x86_64-unknown-none-elf"
  std::string tune;                   // the processor to schedule for; it adds no features
  std::vector<std::string> features;  // all that the code may use, by LLVM's names: "avx2", ...
  int pointer_bits = 64;
  int vector_bytes = 0;  // 0 without a vector unit
  int vector_registers = 0;
  bool fma = false;
  bool converts_f16 = false;                 // between f16 and f32, in hardware
  bool converts_bf16 = false;                // from f32, though subnormal numbers may become zero
  bool rounds = false;                       // floor, ceil, round and trunc, in hardware
  bool multiplies_high = false;              // it has `instruction::MultiplyHigh`
  bool looks_up_bytes = false;               // it has `instruction::LookUp`
  std::vector<MatrixOpcode> matrix_opcodes;  // beyond elementwise arithmetic; the fastest first
  /// For tests: AMX's rows are written out as ordinary arithmetic, so any processor runs them.
  bool expands_amx = false;
  /// One thread runs the steps in order, and bytes of RAM and of code count as much as time does.
  bool microcontroller = false;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  /// The rows with sums of that type, the fastest first. The last is the elementwise one.
  std::vector<MatrixInstruction> matrix_instructions(DType sums) const;
  bool has(MatrixOpcode opcode) const;
};

struct LaunchLimits {
  std::array<int64_t, 3> grid{65535, 65535, 65535};
  std::array<int64_t, 3> block{256, 256, 64};
  int64_t block_threads = 256;
  std::array<int64_t, 3> global{0, 0, 0};  // on grid × block along each axis; 0 for none
};

/// A number for each `Cost` of ir/gpu_costs.h.
std::vector<double> built_in_gpu_costs();

struct GpuTraits {
  /// `expanded` runs a schedule made for the instruction on a device without it.
  enum class Support : uint8_t { none, native, expanded };

  int sm = 0;  // NVIDIA's compute capability × 10
  int warp_size = 32;
  int compute_units = 16;
  int64_t shared_bytes = 32 << 10;  // for one block
  LaunchLimits limits;
  Support mma = Support::none;
  bool warpgroups = false;  // it has `wgmma` and bulk copies, which later chips may lack
  bool shuffles = false;
  bool async_copy = false;
  bool dependent_launch = false;
  bool blocks_cooperate = false;  // `AtomicAdd` passes one block's writes on to another
  bool f64 = false;
  /// Launches are dear and local memory is little help, so products are tiled in registers alone,
  /// and independent work shares a launch.
  bool mobile = false;
  int tile_registers = 64;  // the floats that a thread of such a tile may hold
  int64_t image_side = 0;   // the most pixels along a side of an image; 0 keeps all in buffers
  std::vector<double> costs = built_in_gpu_costs();  // which guide every choice, unless `mobile`

  /// As PTX names it, such as "sm_90a".
  std::string architecture() const { return "sm_" + std::to_string(sm) + (warpgroups ? "a" : ""); }
};

struct Target {
  std::string name;  // as `--target` takes it, with "cpu" resolved
  Backend backend = Backend::cpu;
  CpuTraits cpu;
  GpuTraits gpu;

  bool is_gpu() const { return backend != Backend::cpu; }
};

/// Every built-in profile.
std::vector<Target> known_targets();
/// A built-in profile, such as "cpu:x86-64-v3", "ptx:sm_90" or "opencl". Throws `Error` with the
/// choices otherwise. Plain "cpu" needs the build machine: see emitters/host.h.
Target find_target(std::string_view name);

}  // namespace ingot
