#include "emitters/embedded.h"

#define INGOT_EMBED(name, path)                                               \
  asm(".pushsection .rodata\n"                                                \
      "ingot_" #name ": .incbin \"" path                                      \
      "\"\n"                                                                  \
      "ingot_" #name                                                          \
      "_end:\n"                                                               \
      ".popsection");                                                         \
  extern "C" __attribute__((visibility("hidden"))) const char ingot_##name[], \
      ingot_##name##_end[];                                                   \
  std::string_view ingot::name() { return {ingot_##name, ingot_##name##_end}; }

INGOT_EMBED(opencl_base_header, INGOT_OPENCL_BASE_HEADER)
INGOT_EMBED(arm_helpers_object, INGOT_ARM_HELPERS_OBJECT)
INGOT_EMBED(riscv_helpers_object, INGOT_RISCV_HELPERS_OBJECT)
