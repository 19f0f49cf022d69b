#include "aot/bundle/codes.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "ingot_format.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// One of LLVM's feature names, and the bits that show it. On x86, `registers` are the bits of XCR0
/// by which the operating system promises to save the registers that it uses.
struct Feature {
  std::string_view name;
  uint32_t word;
  uint32_t mask;
  uint32_t registers = 0;
};

constexpr uint32_t bit(int number) { return uint32_t{1} << number; }
constexpr uint32_t ymm = 0x6;
constexpr uint32_t zmm = 0xe6;
constexpr uint32_t tiles = 0x60000;

constexpr auto x86_features = std::to_array<Feature>({
    {"sse", INGOT_X86_LEAF1_ECX, 0},
    {"sse2", INGOT_X86_LEAF1_ECX, 0},
    {"sse3", INGOT_X86_LEAF1_ECX, bit(0)},
    {"ssse3", INGOT_X86_LEAF1_ECX, bit(9)},
    {"fma", INGOT_X86_LEAF1_ECX, bit(12), ymm},
    {"cx16", INGOT_X86_LEAF1_ECX, bit(13)},
    {"sse4.1", INGOT_X86_LEAF1_ECX, bit(19)},
    {"sse4.2", INGOT_X86_LEAF1_ECX, bit(20)},
    {"movbe", INGOT_X86_LEAF1_ECX, bit(22)},
    {"popcnt", INGOT_X86_LEAF1_ECX, bit(23)},
    {"avx", INGOT_X86_LEAF1_ECX, bit(28), ymm},
    {"f16c", INGOT_X86_LEAF1_ECX, bit(29), ymm},
    {"bmi", INGOT_X86_LEAF7_EBX, bit(3)},
    {"avx2", INGOT_X86_LEAF7_EBX, bit(5), ymm},
    {"bmi2", INGOT_X86_LEAF7_EBX, bit(8)},
    {"avx512f", INGOT_X86_LEAF7_EBX, bit(16), zmm},
    {"avx512dq", INGOT_X86_LEAF7_EBX, bit(17), zmm},
    {"avx512ifma", INGOT_X86_LEAF7_EBX, bit(21), zmm},
    {"avx512cd", INGOT_X86_LEAF7_EBX, bit(28), zmm},
    {"avx512bw", INGOT_X86_LEAF7_EBX, bit(30), zmm},
    {"avx512vl", INGOT_X86_LEAF7_EBX, bit(31), zmm},
    {"avx512vbmi", INGOT_X86_LEAF7_ECX, bit(1), zmm},
    {"avx512vbmi2", INGOT_X86_LEAF7_ECX, bit(6), zmm},
    {"gfni", INGOT_X86_LEAF7_ECX, bit(8)},
    {"avx512vnni", INGOT_X86_LEAF7_ECX, bit(11), zmm},
    {"avx512bitalg", INGOT_X86_LEAF7_ECX, bit(12), zmm},
    {"avx512vpopcntdq", INGOT_X86_LEAF7_ECX, bit(14), zmm},
    {"amx-bf16", INGOT_X86_LEAF7_EDX, bit(22), tiles},
    {"avx512fp16", INGOT_X86_LEAF7_EDX, bit(23), zmm},
    {"amx-tile", INGOT_X86_LEAF7_EDX, bit(24), tiles},
    {"amx-int8", INGOT_X86_LEAF7_EDX, bit(25), tiles},
    {"avxvnni", INGOT_X86_LEAF7_1_EAX, bit(4), ymm},
    {"avx512bf16", INGOT_X86_LEAF7_1_EAX, bit(5), zmm},
    {"avxvnniint8", INGOT_X86_LEAF7_1_EDX, bit(4), ymm},
    {"sahf", INGOT_X86_EXTENDED_ECX, bit(0)},
    {"lzcnt", INGOT_X86_EXTENDED_ECX, bit(5)},
});

constexpr auto aarch64_features = std::to_array<Feature>({
    {"fp-armv8", INGOT_HWCAP, bit(0)},
    {"neon", INGOT_HWCAP, bit(1)},
    {"fullfp16", INGOT_HWCAP, bit(9) | bit(10)},
    {"rdm", INGOT_HWCAP, bit(12)},
    {"dotprod", INGOT_HWCAP, bit(20)},
    {"sve", INGOT_HWCAP, bit(22)},
    {"fp16fml", INGOT_HWCAP, bit(23)},
    {"sve2", INGOT_HWCAP2, bit(1)},
    {"i8mm", INGOT_HWCAP2, bit(13)},
    {"bf16", INGOT_HWCAP2, bit(14)},
});

constexpr auto arm_features = std::to_array<Feature>({
    {"vfp2", INGOT_HWCAP, bit(6)},
    {"neon", INGOT_HWCAP, bit(12)},
    {"vfp3", INGOT_HWCAP, bit(13)},
    {"vfp4", INGOT_HWCAP, bit(16)},
    {"fp16", INGOT_HWCAP, bit(16)},
    {"hwdiv-arm", INGOT_HWCAP, bit(17)},
    {"hwdiv", INGOT_HWCAP, bit(18)},
    {"d32", INGOT_HWCAP, bit(19)},
});

constexpr uint32_t float_v5 = INGOT_CORTEX_M_FLOAT | INGOT_CORTEX_M_FLOAT_V5;

constexpr auto cortex_m_features = std::to_array<Feature>({
    {"strict-align", INGOT_CORTEX_M, 0},
    {"thumb2", INGOT_CORTEX_M, INGOT_CORTEX_M_THUMB2},
    {"hwdiv", INGOT_CORTEX_M, INGOT_CORTEX_M_THUMB2},
    {"dsp", INGOT_CORTEX_M, INGOT_CORTEX_M_DSP},
    {"vfp4d16sp", INGOT_CORTEX_M, INGOT_CORTEX_M_FLOAT},
    {"fp16", INGOT_CORTEX_M, INGOT_CORTEX_M_FLOAT},
    {"fp-armv8d16sp", INGOT_CORTEX_M, float_v5},
    {"fp-armv8d16", INGOT_CORTEX_M, float_v5 | INGOT_CORTEX_M_DOUBLE},
    {"fp64", INGOT_CORTEX_M, INGOT_CORTEX_M_DOUBLE},
    {"lob", INGOT_CORTEX_M, INGOT_CORTEX_M_MVE},
    {"mve", INGOT_CORTEX_M, INGOT_CORTEX_M_MVE},
    {"mve.fp", INGOT_CORTEX_M, INGOT_CORTEX_M_MVE_FLOAT},
    {"fullfp16", INGOT_CORTEX_M, INGOT_CORTEX_M_MVE_FLOAT},
});

constexpr uint32_t extension(char letter) { return bit(letter - 'a'); }

constexpr auto riscv_features = std::to_array<Feature>({
    {"a", INGOT_HWCAP, extension('a')},
    {"c", INGOT_HWCAP, extension('c')},
    {"d", INGOT_HWCAP, extension('d')},
    {"f", INGOT_HWCAP, extension('f')},
    {"m", INGOT_HWCAP, extension('m')},
    {"v", INGOT_HWCAP, extension('v')},
});

/// The first part of a triple. On Cortex-M it implies features of its own.
struct Architecture {
  std::string_view name;
  int code;
  std::span<const Feature> features;
  uint32_t implied = 0;
};

constexpr auto architectures = std::to_array<Architecture>({
    {"x86_64", INGOT_ARCHITECTURE_X86_64, x86_features},
    {"aarch64", INGOT_ARCHITECTURE_AARCH64, aarch64_features},
    {"armv7", INGOT_ARCHITECTURE_ARM, arm_features},
    {"armv7a", INGOT_ARCHITECTURE_ARM, arm_features},
    {"thumbv6m", INGOT_ARCHITECTURE_CORTEX_M, cortex_m_features},
    {"thumbv7m", INGOT_ARCHITECTURE_CORTEX_M, cortex_m_features, INGOT_CORTEX_M_THUMB2},
    {"thumbv7em", INGOT_ARCHITECTURE_CORTEX_M, cortex_m_features,
     INGOT_CORTEX_M_THUMB2 | INGOT_CORTEX_M_DSP},
    {"thumbv8m.main", INGOT_ARCHITECTURE_CORTEX_M, cortex_m_features,
     INGOT_CORTEX_M_THUMB2 | INGOT_CORTEX_M_V8},
    // Compilers have no macro for version 8.1, so the loader knows it by its vector extension.
    {"thumbv8.1m.main", INGOT_ARCHITECTURE_CORTEX_M, cortex_m_features,
     INGOT_CORTEX_M_THUMB2 | INGOT_CORTEX_M_V8 | INGOT_CORTEX_M_MVE},
    {"riscv64", INGOT_ARCHITECTURE_RISCV64, riscv_features},
    {"riscv32", INGOT_ARCHITECTURE_RISCV32, riscv_features},
});

}  // namespace

ingot_backend backend_code(Backend backend) {
  if (backend == Backend::cpu) return INGOT_BACKEND_CPU;
  return backend == Backend::cuda ? INGOT_BACKEND_CUDA : INGOT_BACKEND_OPENCL;
}

std::string_view backend_name(int code) {
  switch (code) {
    case INGOT_BACKEND_CPU: return "cpu";
    case INGOT_BACKEND_CUDA: return "cuda";
    case INGOT_BACKEND_OPENCL: return "opencl";
    default: return "unknown";
  }
}

Processor processor_of(const Target& target) {
  const std::string name = target.cpu.triple.substr(0, target.cpu.triple.find('-'));
  const auto* architecture = std::ranges::find(architectures, name, &Architecture::name);
  if (architecture == architectures.end()) {
    fail("target {}: the loader does not know the architecture '{}'", target.name, name);
  }
  Processor processor{.architecture = architecture->code};
  if (architecture->implied) {
    processor.requirements.push_back({architecture->name, INGOT_CORTEX_M, architecture->implied});
  }
  uint32_t registers = 0;
  for (const std::string& wanted : target.cpu.features) {
    const auto feature = std::ranges::find(architecture->features, wanted, &Feature::name);
    if (feature == architecture->features.end()) {
      fail("target {}: the loader cannot check for the CPU feature '{}'", target.name, wanted);
    }
    if (feature->mask)
      processor.requirements.push_back({feature->name, feature->word, feature->mask});
    registers |= feature->registers;
  }
  if (registers) processor.requirements.push_back({"xsave-state", INGOT_X86_XCR0, registers});
  return processor;
}

}  // namespace ingot
