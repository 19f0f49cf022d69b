/* What the core needs of the processor itself: its features, and that it sees new code. */
#include "loader/core/core.h"

/* ---- Features. ---- */

#if defined(__x86_64__)

enum { EAX, EBX, ECX, EDX };

static void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t* out) {
  __asm__("cpuid"
          : "=a"(out[EAX]), "=b"(out[EBX]), "=c"(out[ECX]), "=d"(out[EDX])
          : "a"(leaf), "c"(subleaf));
}

static void detect(ingot_cpu* cpu) {
  const uint32_t osxsave = 1u << 27;
  uint32_t* features = cpu->features;
  uint32_t out[4];
  cpu->architecture = INGOT_ARCHITECTURE_X86_64;
  cpuid(0, 0, out);
  if (out[EAX] >= 7) {
    cpuid(7, 0, out);
    features[INGOT_X86_LEAF7_EBX] = out[EBX];
    features[INGOT_X86_LEAF7_ECX] = out[ECX];
    features[INGOT_X86_LEAF7_EDX] = out[EDX];
    cpuid(7, 1, out);
    features[INGOT_X86_LEAF7_1_EAX] = out[EAX];
    features[INGOT_X86_LEAF7_1_EDX] = out[EDX];
  }
  cpuid(0x80000001, 0, out);
  features[INGOT_X86_EXTENDED_ECX] = out[ECX];
  cpuid(1, 0, out);
  features[INGOT_X86_LEAF1_ECX] = out[ECX];
  if (out[ECX] & osxsave) {
    __asm__("xgetbv" : "=a"(out[EAX]), "=d"(out[EDX]) : "c"(0));
    features[INGOT_X86_XCR0] = out[EAX];
  }
}

#elif defined(__aarch64__)

static void detect(ingot_cpu* cpu) {
  cpu->architecture = INGOT_ARCHITECTURE_AARCH64;
#ifdef __ARM_NEON
  cpu->features[INGOT_HWCAP] |= 3;
#endif
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
  cpu->features[INGOT_HWCAP] |= 3u << 9;
#endif
#ifdef __ARM_FEATURE_QRDMX
  cpu->features[INGOT_HWCAP] |= 1u << 12;
#endif
#ifdef __ARM_FEATURE_DOTPROD
  cpu->features[INGOT_HWCAP] |= 1u << 20;
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
  cpu->features[INGOT_HWCAP2] |= 1u << 13;
#endif
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
  cpu->features[INGOT_HWCAP2] |= 1u << 14;
#endif
}

#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'

#define CORTEX_M_REGISTER(address) (*(volatile uint32_t*)(address))

/* Other code faults on the system's registers. */
static int is_privileged(void) {
  uint32_t control, exception;
  __asm__ volatile("mrs %0, control\n\tmrs %1, ipsr" : "=r"(control), "=r"(exception));
  return exception || !(control & 1);
}

#ifdef __ARM_FP
static int has_float_v5(void) {
#if (__ARM_FP & 8) || __ARM_ARCH >= 8 || defined(__ARM_FPV5__)
  return 1;
#elif defined(__clang__)
  return 0;
#else
  /* GCC's macros are the same for a single-precision M7 as for an M4, so ask CPUID. */
  const uint32_t cortex_m7 = 0xc27;
  return is_privileged() && (CORTEX_M_REGISTER(0xe000ed00) >> 4 & 0xfff) == cortex_m7;
#endif
}
#endif

/* Firmware that was built without a unit is unlikely to have switched it on. */
static void detect(ingot_cpu* cpu) {
  uint32_t* features = &cpu->features[INGOT_CORTEX_M];
  cpu->architecture = INGOT_ARCHITECTURE_CORTEX_M;
  *features |= __ARM_ARCH_ISA_THUMB == 2 ? INGOT_CORTEX_M_THUMB2 : 0;
  *features |= __ARM_ARCH >= 8 ? INGOT_CORTEX_M_V8 : 0;
#ifdef __ARM_FEATURE_DSP
  *features |= INGOT_CORTEX_M_DSP;
#endif
#ifdef __ARM_FP
  *features |= INGOT_CORTEX_M_FLOAT | (__ARM_FP & 8 ? INGOT_CORTEX_M_DOUBLE : 0);
  *features |= has_float_v5() ? INGOT_CORTEX_M_FLOAT_V5 : 0;
#endif
#ifdef __ARM_FEATURE_MVE
  *features |= INGOT_CORTEX_M_MVE | (__ARM_FEATURE_MVE & 2 ? INGOT_CORTEX_M_MVE_FLOAT : 0);
#endif
}

#elif defined(__arm__)

static void detect(ingot_cpu* cpu) {
  cpu->architecture = INGOT_ARCHITECTURE_ARM;
#ifdef __ARM_NEON
  cpu->features[INGOT_HWCAP] |= 1u << 6 | 1u << 12 | 1u << 13 | 1u << 19;
#endif
#ifdef __ARM_FEATURE_FMA
  cpu->features[INGOT_HWCAP] |= 1u << 16;
#endif
#ifdef __ARM_FEATURE_IDIV
  cpu->features[INGOT_HWCAP] |= 3u << 17;
#endif
}

#elif defined(__riscv)

#define EXTENSION(letter) (1u << ((letter) - 'a'))

static void detect(ingot_cpu* cpu) {
  cpu->architecture = __riscv_xlen == 64 ? INGOT_ARCHITECTURE_RISCV64 : INGOT_ARCHITECTURE_RISCV32;
#ifdef __riscv_mul
  cpu->features[INGOT_HWCAP] |= EXTENSION('m');
#endif
#ifdef __riscv_atomic
  cpu->features[INGOT_HWCAP] |= EXTENSION('a');
#endif
#ifdef __riscv_flen
  cpu->features[INGOT_HWCAP] |= EXTENSION('f') | (__riscv_flen >= 64 ? EXTENSION('d') : 0);
#endif
#ifdef __riscv_compressed
  cpu->features[INGOT_HWCAP] |= EXTENSION('c');
#endif
#ifdef __riscv_vector
  cpu->features[INGOT_HWCAP] |= EXTENSION('v');
#endif
}

#else

static void detect(ingot_cpu* cpu) { cpu->architecture = INGOT_ARCHITECTURE_NONE; }

#endif

INGOT_OUTLINED void ingot_cpu_detect(ingot_cpu* cpu) {
  ingot_copy(cpu, NULL, sizeof *cpu);
  detect(cpu);
}

/* ---- New code. The compiler's __builtin___clear_cache would import a function, which on bare
 * metal does nothing. ---- */

/* No cache line is shorter. */
#define SHORTEST_LINE 16
#define FOR_EACH_LINE(line, code, bytes)                                     \
  for (uintptr_t line = (uintptr_t)(code) & ~(uintptr_t)(SHORTEST_LINE - 1); \
       (line) < (uintptr_t)(code) + (bytes); (line) += SHORTEST_LINE)

#if defined(__aarch64__)

void ingot_synchronize_code(const void* code, size_t bytes) {
  FOR_EACH_LINE(line, code, bytes) __asm__ volatile("dc cvau, %0" : : "r"(line) : "memory");
  __asm__ volatile("dsb ish" : : : "memory");
  FOR_EACH_LINE(line, code, bytes) __asm__ volatile("ic ivau, %0" : : "r"(line) : "memory");
  __asm__ volatile("dsb ish\n\tisb" : : : "memory");
}

#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'

void ingot_synchronize_code(const void* code, size_t bytes) {
  const uint32_t caches_enabled = 3u << 16;
  __asm__ volatile("dsb" : : : "memory");
  if (is_privileged() && CORTEX_M_REGISTER(0xe000ed14) & caches_enabled) { /* CCR */
    FOR_EACH_LINE(line, code, bytes) CORTEX_M_REGISTER(0xe000ef64) = line; /* DCCMVAU */
    __asm__ volatile("dsb" : : : "memory");
    CORTEX_M_REGISTER(0xe000ef50) = 0; /* ICIALLU */
  }
  __asm__ volatile("dsb\n\tisb" : : : "memory");
}

#elif defined(__arm__) && defined(__linux__)

/* The cacheflush system call. Its number goes in r7, which may be the frame pointer. */
void ingot_synchronize_code(const void* code, size_t bytes) {
  register uintptr_t begin __asm__("r0") = (uintptr_t)code;
  register uintptr_t end __asm__("r1") = (uintptr_t)code + bytes;
  register uintptr_t flags __asm__("r2") = 0;
  register uintptr_t number __asm__("r3") = 0xf0002;
  __asm__ volatile("mov ip, r7\n\tmov r7, r3\n\tsvc 0\n\tmov r7, ip"
                   : "+r"(begin)
                   : "r"(end), "r"(flags), "r"(number)
                   : "ip", "memory");
}

#elif defined(__arm__) && __ARM_ARCH >= 7

void ingot_synchronize_code(const void* code, size_t bytes) {
  uint32_t status;
  __asm__ volatile("mrs %0, cpsr" : "=r"(status));
  if (status & 0xf) { /* not user mode: DCCMVAU, ICIALLU and BPIALL */
    FOR_EACH_LINE(line, code, bytes)
    __asm__ volatile("mcr p15, 0, %0, c7, c11, 1" : : "r"(line) : "memory");
    __asm__ volatile("dsb\n\tmcr p15, 0, %0, c7, c5, 0\n\tmcr p15, 0, %0, c7, c5, 6" : : "r"(0));
  }
  __asm__ volatile("dsb\n\tisb" : : : "memory");
}

#elif defined(__riscv) && defined(__linux__)

/* The riscv_flush_icache system call, since a thread may move to another hart. */
void ingot_synchronize_code(const void* code, size_t bytes) {
  register uintptr_t begin __asm__("a0") = (uintptr_t)code;
  register uintptr_t end __asm__("a1") = (uintptr_t)code + bytes;
  register uintptr_t flags __asm__("a2") = 0;
  register uintptr_t number __asm__("a7") = 259;
  __asm__ volatile("ecall" : "+r"(begin) : "r"(end), "r"(flags), "r"(number) : "memory");
}

#else

void ingot_synchronize_code(const void* code, size_t bytes) {
  (void)code, (void)bytes;
#ifdef __riscv
  /* fence.i, in a form that assembles whether or not -march names Zifencei. */
  __asm__ volatile(".insn i 0x0f, 1, x0, x0, 0" : : : "memory");
#endif
}

#endif
