#include "ir/target.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <numeric>
#include <utility>

#include "ir/error.h"

namespace ingot {
namespace {

/// A later processor of the same architecture.
Target extend(Target base, std::string_view name, std::string_view tune,
              std::initializer_list<const char*> features) {
  base.name = fmt::format("cpu:{}", name);
  base.cpu.tune = tune;
  base.cpu.features.insert(base.cpu.features.end(), features.begin(), features.end());
  return base;
}

/// Adds an instruction that is faster than those that the target has so far.
void prefer(Target& target, MatrixOpcode opcode) {
  target.cpu.matrix_opcodes.insert(target.cpu.matrix_opcodes.begin(), opcode);
}

std::vector<Target> x86_targets() {
  const Target base{.cpu = {.triple = "x86_64-unknown-none-elf",
                            .vector_bytes = 16,
                            .vector_registers = 16,
                            .rounds = true,
                            .matrix_opcodes = {MatrixOpcode::pmaddwd, MatrixOpcode::pmaddubsw},
                            .l2_bytes = 256 << 10}};
  const Target v2 =
      extend(base, "x86-64-v2", "generic", {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"});

  Target v3 = extend(v2, "x86-64-v3", "generic", {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"});
  v3.cpu.vector_bytes = 32;
  v3.cpu.fma = v3.cpu.converts_f16 = true;
  v3.cpu.l2_bytes = 512 << 10;

  Target v4 = extend(v3, "x86-64-v4", "skylake-avx512",
                     {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  v4.cpu.vector_bytes = 64;
  v4.cpu.vector_registers = 32;
  v4.cpu.l2_bytes = 1 << 20;

  Target alder_lake = extend(v3, "alderlake", "alderlake", {"avxvnni"});
  prefer(alder_lake, MatrixOpcode::vpdpbusd);
  alder_lake.cpu.l1_bytes = 48 << 10;
  alder_lake.cpu.l2_bytes = 1 << 20;

  Target cascade_lake = extend(v4, "cascadelake", "cascadelake", {"avx512vnni"});
  prefer(cascade_lake, MatrixOpcode::vpdpbusd);
  Target ice_lake = extend(cascade_lake, "icelake", "icelake-server", {"avx512vbmi"});
  ice_lake.cpu.looks_up_bytes = true;
  ice_lake.cpu.l1_bytes = 48 << 10;
  Target zen4 = extend(ice_lake, "znver4", "znver4", {"avx512bf16"});
  prefer(zen4, MatrixOpcode::vdpbf16ps);
  zen4.cpu.l1_bytes = 32 << 10;
  Target sapphire_rapids = extend(ice_lake, "sapphirerapids", "sapphirerapids", {"avx512bf16"});
  sapphire_rapids.cpu.l2_bytes = 2 << 20;

  const auto add_amx = [](Target& target) {
    using enum MatrixOpcode;
    for (const MatrixOpcode opcode : {tdpbf16ps, tdpbssd, tdpbsud, tdpbusd, tdpbuud})
      prefer(target, opcode);
  };
  Target amx = extend(sapphire_rapids, "sapphirerapids-amx", "sapphirerapids",
                      {"amx-tile", "amx-int8", "amx-bf16"});
  add_amx(amx);
  amx.cpu.converts_bf16 = true;
  // For tests: the same schedules, in vectors that LLVM cuts down to AVX2's.
  Target expanded = extend(v3, "expanded-amx", "generic", {});
  expanded.cpu.vector_bytes = amx.cpu.vector_bytes;
  expanded.cpu.matrix_opcodes.clear();
  add_amx(expanded);
  expanded.cpu.expands_amx = true;
  return {v2, v3, alder_lake, v4, cascade_lake, ice_lake, zen4, sapphire_rapids, amx, expanded};
}

std::vector<Target> aarch64_targets() {
  const Target base{.cpu = {.triple = "aarch64-unknown-none-elf",
                            .vector_bytes = 16,
                            .vector_registers = 32,
                            .fma = true,
                            .converts_f16 = true,
                            .rounds = true,
                            .multiplies_high = true,
                            .looks_up_bytes = true}};
  const Target armv8 = extend(base, "aarch64", "generic", {"neon"});
  Target a55 = extend(armv8, "cortex-a55", "cortex-a55", {"dotprod"});
  prefer(a55, MatrixOpcode::sdot);
  a55.cpu.l2_bytes = 128 << 10;

  const auto core = [](const Target& base, std::string_view name, int64_t l2_kilobytes,
                       std::initializer_list<const char*> features) {
    Target target = extend(base, name, name, features);
    target.cpu.l1_bytes = 64 << 10;
    target.cpu.l2_bytes = l2_kilobytes << 10;
    return target;
  };
  Target a76 = core(a55, "cortex-a76", 512, {"fullfp16"});
  prefer(a76, MatrixOpcode::fmla_f16);
  Target a720 = core(a76, "cortex-a720", 256, {"i8mm", "bf16"});
  for (const MatrixOpcode opcode :
       {MatrixOpcode::bfmmla, MatrixOpcode::usmmla, MatrixOpcode::smmla})
    prefer(a720, opcode);
  a720.cpu.converts_bf16 = true;
  return {armv8,
          a55,
          a76,
          core(a76, "cortex-a78", 256, {}),
          core(a76, "neoverse-n1", 1024, {}),
          a720,
          core(a720, "neoverse-v2", 1024, {})};
}

std::vector<Target> riscv_targets() {
  const Target large{.cpu = {.triple = "riscv64-unknown-none-elf", .fma = true}};
  const Target small{.cpu = {.triple = "riscv32-unknown-none-elf",
                             .pointer_bits = 32,
                             .vector_registers = 14,  // general ones, that a tile may take
                             .microcontroller = true,
                             .l1_bytes = 16 << 10,
                             .l2_bytes = 128 << 10}};
  return {extend(large, "riscv64", "generic", {"m", "f", "d", "c"}),
          extend(small, "rv32imc", "generic", {"m", "c"})};
}

/// 32-bit Arm. No float is passed to a kernel, so its code suits either calling convention.
Target arm(std::string_view architecture, std::string_view name,
           std::initializer_list<const char*> features, int vector_registers = 0) {
  const auto has = [&](std::string_view feature) {
    return std::ranges::count(features, feature) > 0;
  };
  const bool has_floats = has("fp16");
  const Target base{.cpu = {.triple = fmt::format("{}-unknown-none-eabi", architecture),
                            .pointer_bits = 32,
                            .vector_bytes = vector_registers > 0 ? 16 : 0,
                            .vector_registers = vector_registers,
                            .fma = has_floats,
                            .converts_f16 = has_floats,
                            .multiplies_high = vector_registers > 0,
                            .microcontroller = architecture.starts_with("thumb"),
                            .l1_bytes = 16 << 10,
                            .l2_bytes = 128 << 10}};
  Target target = extend(base, name, "generic", features);
  if (has("dsp")) prefer(target, has("mve") ? MatrixOpcode::vmladava : MatrixOpcode::smlad);
  // Firmware may make unaligned accesses trap, and in Device memory they always do.
  if (target.cpu.microcontroller) target.cpu.features.emplace_back("strict-align");
  return target;
}

std::vector<Target> arm_targets() {
  const Target m55 =
      arm("thumbv8.1m.main", "cortex-m55",
          {"hwdiv", "dsp", "fp-armv8d16sp", "fp16", "fullfp16", "lob", "mve", "mve.fp"}, 8);
  return {arm("armv7a", "armv7-a", {"neon", "vfp4", "fp16", "d32", "hwdiv-arm"}, 16),
          arm("thumbv6m", "cortex-m0plus", {}),
          arm("thumbv7m", "cortex-m3", {"hwdiv"}),
          arm("thumbv7em", "cortex-m4", {"hwdiv", "dsp", "vfp4d16sp", "fp16"}),
          arm("thumbv7em", "cortex-m7", {"hwdiv", "dsp", "fp-armv8d16sp", "fp16"}),
          arm("thumbv8m.main", "cortex-m33", {"hwdiv", "dsp", "fp-armv8d16sp", "fp16"}),
          m55,
          extend(m55, "cortex-m85", "cortex-m85", {})};
}

/// `compute_units` is that of a typical card: it guides tile sizes and never limits what runs.
Target nvidia(int sm, int compute_units, int64_t shared_kilobytes) {
  return {.name = fmt::format("ptx:sm_{}", sm),
          .backend = Backend::cuda,
          .gpu = {.sm = sm,
                  .compute_units = compute_units,
                  .shared_bytes = shared_kilobytes << 10,
                  .limits = {.grid = {0x7fffffff, 65535, 65535},
                             .block = {1024, 1024, 64},
                             .block_threads = 1024},
                  .mma = sm >= 80 ? GpuTraits::Support::native : GpuTraits::Support::none,
                  .shuffles = true,
                  .async_copy = sm >= 80,
                  .dependent_launch = sm >= 90,
                  .blocks_cooperate = true,
                  .f64 = true}};
}

/// A target that later cards run too stays within 99 KiB of shared memory a block, which is all
/// that sm_86, sm_89 and sm_120 have. The A100, Orin and Hopper have their own, with more.
std::vector<Target> nvidia_targets() {
  Target a100 = nvidia(80, 108, 163);
  a100.name = "ptx:a100";
  Target hopper = nvidia(90, 132, 227);
  hopper.name = "ptx:sm_90a";
  hopper.gpu.warpgroups = true;
  return {
      nvidia(75, 40, 64),  nvidia(80, 108, 99), a100,   nvidia(86, 82, 99),   nvidia(87, 8, 163),
      nvidia(89, 128, 99), nvidia(90, 132, 99), hopper, nvidia(100, 148, 99), nvidia(120, 84, 99)};
}

/// The source asks for f64 only where the model computes with it.
Target opencl() { return {.name = "opencl", .backend = Backend::opencl, .gpu = {.f64 = true}}; }

/// For tests: the schedules of an NVIDIA GPU, on an OpenCL device whose caches are coherent.
Target expanded_mma() {
  Target target = opencl();
  target.name = "opencl:expanded-mma";
  target.gpu.mma = GpuTraits::Support::expanded;
  target.gpu.warpgroups = true;
  target.gpu.shared_bytes = 96 << 10;
  target.gpu.blocks_cooperate = true;
  return target;
}

Target mobile(std::string_view name, int warp_size, int compute_units, int tile_registers,
              int64_t image_side) {
  return {.name = fmt::format("opencl:{}", name),
          .backend = Backend::opencl,
          .gpu = {.warp_size = warp_size,
                  .compute_units = compute_units,
                  .mobile = true,
                  .tile_registers = tile_registers,
                  .image_side = image_side}};
}

std::vector<Target> mobile_targets() {
  // OpenCL 1.2 promises this side wherever there are images.
  Target images = mobile("images", 32, 4, 72, 8192);
  images.gpu.f64 = true;
  // Its local memory is only ordinary memory.
  Target mali = mobile("mali-g76", 8, 10, 64, 0);
  mali.gpu.shared_bytes = 0;
  // An Adreno's tile takes half of the 181 registers that one warp could have.
  return {images, mobile("adreno-630", 64, 2, 90, 16384), mobile("adreno-640", 64, 2, 90, 16384),
          mali};
}

/// Levenshtein's distance.
size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t edits =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter == b[j] ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], edits);
    }
  }
  return row.back();
}

/// Empty if none is near. What stands before a colon does not count, nor do capitals; and a target
/// is also known by its architecture, and by its last word.
std::string nearest_target(std::string_view name) {
  const auto after = [](std::string_view text, char mark) {
    return text.substr(text.rfind(mark) + 1);
  };
  std::string wanted(after(name, ':'));
  for (char& letter : wanted)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::string nearest;
  size_t fewest = (wanted.size() / 3) + 1;
  for (const Target& target : known_targets()) {
    const std::string_view own = after(target.name, ':');
    const std::string_view triple = target.cpu.triple;
    for (const std::string_view alias :
         {own, after(own, '-'), triple.substr(0, triple.find('-'))}) {
      const size_t edits = edits_between(wanted, alias);
      if (edits >= fewest || alias.empty()) continue;
      fewest = edits;
      nearest = target.name;
    }
  }
  return nearest;
}

}  // namespace

std::vector<MatrixInstruction> CpuTraits::matrix_instructions(DType sums) const {
  std::vector<MatrixInstruction> rows;
  for (const MatrixOpcode opcode : matrix_opcodes) {
    const MatrixInstruction row = matrix_instruction(opcode, vector_bytes);
    if (row.sums == sums) rows.push_back(row);
  }
  const bool fuses = fma && is_float(sums);
  rows.push_back(matrix_instruction(fuses ? MatrixOpcode::fma : MatrixOpcode::multiply_add,
                                    vector_bytes, sums));
  return rows;
}

bool CpuTraits::has(MatrixOpcode opcode) const {
  return std::ranges::count(matrix_opcodes, opcode) > 0;
}

std::vector<Target> known_targets() {
  std::vector<Target> targets;
  const auto add = [&](const std::vector<Target>& family) {
    targets.insert(targets.end(), family.begin(), family.end());
  };
  add(x86_targets());
  add(aarch64_targets());
  add(riscv_targets());
  add(arm_targets());
  add(nvidia_targets());
  add({opencl(), expanded_mma()});
  add(mobile_targets());
  return targets;
}

Target find_target(std::string_view name) {
  std::string choices = "cpu";
  for (const Target& target : known_targets()) {
    if (target.name == name) return target;
    choices += ", " + target.name;
  }
  const std::string nearest = nearest_target(name);
  fail("unknown target '{}'{}\n  the targets are {}", name,
       nearest.empty() ? "" : "; the nearest is " + nearest, choices);
}

}  // namespace ingot
