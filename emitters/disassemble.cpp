#include "emitters/disassemble.h"

#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "ir/error.h"

namespace ingot {
namespace {

void register_disassemblers() {
  static std::once_flag once;
  std::call_once(once, [] {
#define INGOT_REGISTER(name)          \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##Disassembler()
    INGOT_REGISTER(X86);
    INGOT_REGISTER(AArch64);
    INGOT_REGISTER(ARM);
    INGOT_REGISTER(RISCV);
#undef INGOT_REGISTER
  });
}

/// How far to move on after bytes that are no instruction.
size_t instruction_alignment(std::string_view triple) {
  if (triple.starts_with("x86")) return 1;
  return triple.starts_with("thumb") || triple.starts_with("riscv") ? 2 : 4;
}

}  // namespace

std::string disassemble(std::string_view code, uint64_t address, const char* triple,
                        const char* features) {
  register_disassemblers();
  const std::unique_ptr<void, decltype(&LLVMDisasmDispose)> context(
      LLVMCreateDisasmCPUFeatures(triple, "", features, nullptr, 0, nullptr, nullptr),
      LLVMDisasmDispose);
  if (!context) bug("LLVM cannot disassemble for {}", triple);
  std::vector<uint8_t> bytes(code.begin(), code.end());
  std::string listing;
  for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
    std::array<char, 256> buffer{};
    size = LLVMDisasmInstruction(context.get(), &bytes[at], bytes.size() - at, address + at,
                                 buffer.data(), buffer.size());
    std::string text = buffer.data();
    if (size == 0) {
      size = std::min(instruction_alignment(triple), bytes.size() - at);
      text = " .byte";
      for (size_t i = 0; i < size; ++i) text += fmt::format(" 0x{:02x}", bytes[at + i]);
    }
    std::ranges::replace(text, '\t', ' ');
    listing += fmt::format("{:6x} {}\n", address + at, text);
  }
  return listing;
}

}  // namespace ingot
