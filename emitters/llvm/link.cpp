#include "emitters/llvm/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Plugins/PassPlugin.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Signals.h>

#include <mutex>

#include "emitters/embedded.h"
#include "emitters/llvm/stack.h"
#include "emitters/temporary_folder.h"
#include "ir/error.h"

LLD_HAS_DRIVER(elf)

// LLD refers to every back end and to Polly, for link-time optimisation that we never ask for.
// Empty definitions keep those that we do not use out of the executable.
#define INGOT_OMIT(name)                                \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}
INGOT_OMITTED_BACK_ENDS

llvm::PassPluginLibraryInfo getPollyPluginInfo() { return {}; }

namespace ingot {
namespace {

/// Code, then constants, then the offset of each entry, without the bit that marks Thumb code.
std::string linker_script(std::span<const Object> objects, uint64_t base) {
  std::string offsets;
  for (const Object& object : objects) {
    offsets += fmt::format("    LONG((ABSOLUTE({}) - {}) & ~1)\n", object.symbol, base);
  }
  return fmt::format(R"(ENTRY({})
SECTIONS {{
  .image {} : {{
    KEEP(*(.text))
    *(.text.*)
    *(.rodata .rodata.* .srodata .srodata.*)
    . = ALIGN(4);
{}  }}
  /DISCARD/ : {{ *(.data* .bss* .sdata* .sbss* .eh_frame .ARM.exidx* .stack_sizes .comment .note.*) }}
}}
)",
                     objects.front().symbol, base, offsets);
}

std::string run_linker(const TemporaryFolder& folder, const std::vector<std::string>& inputs,
                       const std::string& script) {
  const std::string script_path = folder.write("image.ld", script);
  const std::string output = folder / "image";
  std::vector<const char*> arguments{"ld.lld", "--oformat=binary",  "--threads=1", "--gc-sections",
                                     "-T",     script_path.c_str(), "-o",          output.c_str()};
  for (const std::string& input : inputs) arguments.push_back(input.c_str());

  static std::mutex one_at_a_time;  // LLD keeps its state in globals
  const std::scoped_lock lock(one_at_a_time);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  llvm::sys::unregisterHandlers();  // LLD leaves its own signal handlers in place of the program's
  if (result.retCode != 0) {
    if (messages.find(output) != std::string::npos) fail("cannot write {}: {}", output, messages);
    bug("the kernels do not link: {}", messages);
  }
  const auto image = llvm::MemoryBuffer::getFile(output);
  if (!image) fail("cannot read {}: {}", output, image.getError().message());
  return (*image)->getBuffer().str();
}

}  // namespace

Code link_image(std::span<const Object> objects, const Target& target) {
  // AArch64 finds its constants by page.
  Code code{.alignment = target.cpu.triple.starts_with("aarch64") ? 4096 : 64};
  if (objects.empty()) return code;

  const TemporaryFolder folder;
  std::vector<std::string> inputs;
  for (const Object& object : objects) {
    inputs.push_back(folder.write(object.symbol + ".o", object.bytes));
  }
  const bool is_riscv = target.cpu.triple.starts_with("riscv");
  const std::string_view helpers = is_riscv ? riscv_helpers_object() : arm_helpers_object();
  if (target.cpu.pointer_bits == 32) inputs.push_back(folder.write("helpers.o", helpers));
  code.bytes = run_linker(folder, inputs, linker_script(objects, 0));
  const uint64_t elsewhere = 0x12340000 + code.alignment;
  expect(code.bytes == run_linker(folder, inputs, linker_script(objects, elsewhere)),
         "CPU code is the same at every address");

  const size_t table = code.bytes.size() - (objects.size() * sizeof(uint32_t));
  for (size_t at = table; at < code.bytes.size(); at += sizeof(uint32_t)) {
    code.entries.push_back(llvm::support::endian::read32le(&code.bytes[at]));
  }
  code.bytes.resize(table);
  if (target.cpu.microcontroller && target.cpu.pointer_bits == 32)
    code.stacks = measure_stacks(objects, helpers);
  return code;
}

}  // namespace ingot
