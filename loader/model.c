/* Finds out what the processor can do, and picks the CPU variant that suits it. */
#include "core.h"

#if defined(__x86_64__)

enum { EAX, EBX, ECX, EDX };

static void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t* out) {
  __asm__("cpuid"
          : "=a"(out[EAX]), "=b"(out[EBX]), "=c"(out[ECX]), "=d"(out[EDX])
          : "a"(leaf), "c"(subleaf));
}

static void detect(ingot_cpu* cpu) {
  const uint32_t osxsave = 1u << 27, tile_state = 3u << 17;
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
    /* AMX also needs the operating system's permission, which the core cannot ask for. */
    features[INGOT_X86_XCR0] = out[EAX] & ~tile_state;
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
}

#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'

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
#if (__ARM_FP & 8) || __ARM_ARCH >= 8 || defined(__ARM_FPV5__)
  *features |= INGOT_CORTEX_M_FLOAT_V5;
#endif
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

#elif defined(__riscv) && __riscv_xlen == 64

#define EXTENSION(letter) (1u << ((letter) - 'a'))

static void detect(ingot_cpu* cpu) {
  cpu->architecture = INGOT_ARCHITECTURE_RISCV64;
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

void ingot_cpu_detect(ingot_cpu* cpu) {
  ingot_copy(cpu, NULL, sizeof *cpu);
  detect(cpu);
}

int ingot_cpu_fits(const ingot_bundle* bundle, const ingot_format_variant* variant,
                   const ingot_cpu* cpu, ingot_error* error) {
  if (variant->architecture != cpu->architecture) {
    ingot_explain(error, "built for another architecture");
    return 0;
  }
  const ingot_format_requirement* need =
      INGOT_RECORDS(bundle, ingot_format_requirement, REQUIREMENTS) + variant->requirements.first;
  int fits = 1;
  for (uint32_t i = 0; i < variant->requirements.count; ++i, ++need) {
    if (need->word >= INGOT_CPU_FEATURE_WORDS || need->mask & ~cpu->features[need->word]) {
      if (fits) ingot_explain(error, "this CPU lacks");
      ingot_explain(error, " %s", ingot_string(bundle, need->name));
      fits = 0;
    }
  }
  return fits;
}

/* Code for just one level is better than code that later ones run too. */
static uint64_t merit(const ingot_format_variant* variant) {
  return (uint64_t)variant->level << 1 | (variant->flags & INGOT_VARIANT_EXACT_LEVEL);
}

const ingot_format_variant* ingot_next_variant(const ingot_bundle* bundle, ingot_backend backend,
                                               const ingot_format_variant* previous) {
  const ingot_format_variant* variant = INGOT_RECORDS(bundle, ingot_format_variant, VARIANTS);
  const ingot_format_variant* end = variant + ingot_table(bundle, INGOT_TABLE_VARIANTS)->count;
  const ingot_format_variant* best = NULL;
  for (; variant < end; ++variant) {
    const int is_untried = !previous || merit(variant) < merit(previous) ||
                           (merit(variant) == merit(previous) && variant > previous);
    if (variant->backend == backend && is_untried && (!best || merit(variant) > merit(best))) {
      best = variant;
    }
  }
  return best;
}

void ingot_model_choose(ingot_model* model, const ingot_bundle* bundle,
                        const ingot_format_variant* variant) {
  ingot_copy(model, NULL, sizeof *model);
  ingot_copy(&model->bundle, bundle, sizeof *bundle);
  model->backend = (ingot_backend)variant->backend;
  model->target = ingot_string(bundle, variant->name);
  model->device = "cpu";
  model->skipped = "";
  model->state_bytes = (size_t)variant->state_bytes;
  model->command_count = ingot_table(bundle, INGOT_TABLE_COMMANDS)->count;
  model->variant_ = variant;
}

ingot_status ingot_model_init(ingot_model* model, const ingot_bundle* bundle, const ingot_cpu* cpu,
                              void* memory, size_t memory_bytes, ingot_error* error) {
  ingot_cpu detected;
  if (!cpu) {
    ingot_cpu_detect(&detected);
    cpu = &detected;
  }
  const ingot_format_variant* variant = NULL;
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "no CPU variant runs here");
  do {
    variant = ingot_next_variant(bundle, INGOT_BACKEND_CPU, variant);
    if (!variant) return INGOT_ERROR_UNSUPPORTED;
    ingot_explain(error, "\n  %s: ", ingot_string(bundle, variant->name));
  } while (!ingot_cpu_fits(bundle, variant, cpu, error));
  ingot_model_choose(model, bundle, variant);

  size_t used = 0;
  for (uint32_t slot = 0; slot < variant->sections.count; ++slot) {
    const ingot_format_section* section = ingot_slot(bundle, variant, slot);
    const size_t mask = ((size_t)1 << section->alignment_log2) - 1;
    const uint8_t* place = bundle->bytes_ + section->offset;
    if (section->compression) {
      const size_t start = used + ((0 - ((uintptr_t)memory + used)) & mask);
      used = start + (size_t)section->bytes;
      if (used > memory_bytes) continue;
      const ingot_status status =
          ingot_decompress(bundle, section, (uint8_t*)memory + start, error);
      if (status) return status;
      place = (uint8_t*)memory + start;
    }
    if ((uintptr_t)place & mask) {
      return ingot_fail(error, INGOT_ERROR_ARGUMENT, "align the bundle to %z bytes", mask + 1);
    }
    model->sections_[slot] = place;
  }
  if (used > memory_bytes) {
    return ingot_fail(error, INGOT_ERROR_MEMORY, "needs %z bytes of aligned memory", used);
  }
  return INGOT_OK;
}
