#include "emitters/llvm/compile.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/Threading.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <sysexits.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>

#include "emitters/llvm/busy_pointers.h"
#include "emitters/llvm/lower.h"
#include "emitters/llvm/vpt_blocks.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// LLVM cannot be unwound, and would itself exit with the status that blames the input.
[[noreturn]] void die(void* /*user*/, const char* reason, bool /*wants_crash_report*/) {
  fmt::print(stderr, "error: LLVM stopped: {}\n  this is a bug in Ingot, not in your model\n",
             reason);
  std::_Exit(EX_SOFTWARE);
}

/// LLVM would abort, which passes for a bug.
[[noreturn]] void die_for_memory(void* /*user*/, const char* /*reason*/, bool /*wants_report*/) {
  (void)std::fputs("error: out of memory\n", stderr);
  std::_Exit(EXIT_FAILURE);
}

/// By default an error is printed and ends the process, and a warning is printed.
void collect(const llvm::DiagnosticInfo* diagnostic, void* problems) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::DiagnosticPrinterRawOStream printer(*static_cast<llvm::raw_ostream*>(problems));
  diagnostic->print(printer);
}

void register_back_ends() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::install_fatal_error_handler(die);
    llvm::install_bad_alloc_error_handler(die_for_memory);
#define INGOT_REGISTER(name)          \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()
    INGOT_REGISTER(X86);
    INGOT_REGISTER(AArch64);
    INGOT_REGISTER(ARM);
    INGOT_REGISTER(RISCV);
    INGOT_REGISTER(NVPTX);
#undef INGOT_REGISTER
  });
}

bool mixes_signs_in_wgmma(const Block& block) {
  return std::ranges::any_of(block.instructions, [](const Instruction& instruction) {
    const auto* how = instruction.as<instruction::WarpgroupMma>();
    return (how && how->operands.left != how->operands.right) ||
           std::ranges::any_of(instruction.blocks, mixes_signs_in_wgmma);
  });
}

/// Ten times the oldest PTX ISA that has all we use, so that old drivers accept the module.
int ptx_version(const GpuTraits& gpu, std::span<const Kernel> kernels) {
  if (gpu.sm >= 120) return 87;
  if (gpu.sm >= 100) return 86;
  if (gpu.warpgroups)
    return std::ranges::any_of(kernels, mixes_signs_in_wgmma, &Kernel::body) ? 84 : 80;
  if (gpu.sm >= 89) return 78;
  return gpu.sm >= 80 ? 74 : 65;
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target,
                                                  std::span<const Kernel> kernels) {
  const llvm::Triple triple(target.is_gpu() ? "nvptx64-nvidia-cuda" : target.cpu.triple);
  std::string problem;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (back_end == nullptr) fail("target {}: {}", target.name, problem);

  // The processor is the architecture's baseline, so the listed features are all that code needs.
  std::string processor = triple.isX86() ? "x86-64" : "generic";
  if (triple.isRISCV()) processor = fmt::format("generic-rv{}", target.cpu.pointer_bits);
  std::string features;
  for (const std::string& feature : target.cpu.features) features += "+" + feature + ",";
  if (target.is_gpu()) {
    processor = target.gpu.architecture();
    features = fmt::format("+ptx{}", ptx_version(target.gpu, kernels));
  }
  // Some AArch64 systems keep x18 for themselves.
  if (triple.isAArch64()) features += "+reserve-x18";
  // Arm's older scheduler takes quadratic time on long blocks.
  if (triple.isARM() || triple.isThumb()) features += "+use-misched";

  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  options.FloatABIType = triple.isArch32Bit() ? llvm::FloatABI::Soft : llvm::FloatABI::Default;
  options.EmitStackSizeSection = target.cpu.microcontroller;
  options.MCOptions.AsmVerbose = false;
  return std::unique_ptr<llvm::TargetMachine>(back_end->createTargetMachine(
      triple, processor, features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

/// Generators order a register tile so that it just fits. LLVM's scheduler would start loads
/// early and spill sums, which pays only on a processor that runs instructions in order and
/// waits long for a load. So would its pass that brings 32-bit Arm's loads together.
class KeepOrder final : public llvm::OptPassGate {
 public:
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*unit*/) const override {
    return pass != "machine-scheduler" && pass != "arm-prera-ldst-opt";
  }
};

bool reorders_by_itself(const llvm::TargetMachine& machine, const CpuTraits& cpu) {
  const llvm::Triple& triple = machine.getTargetTriple();
  if (!triple.isAArch64() || cpu.tune == "generic") return triple.isX86() || triple.isAArch64();
  const std::unique_ptr<llvm::MCSubtargetInfo> processor(
      machine.getTarget().createMCSubtargetInfo(triple, cpu.tune, ""));
  return processor->getSchedModel().isOutOfOrder();
}

std::string compile(const Kernel& kernel, const std::string& symbol, const Target& target,
                    llvm::TargetMachine& machine) {
  KeepOrder keep_order;
  llvm::LLVMContext context;
  if (target.cpu.microcontroller || reorders_by_itself(machine, target.cpu))
    context.setOptPassGate(keep_order);
  context.setDiscardValueNames(true);
  llvm::Module module("ingot", context);
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  (target.is_gpu() ? lower_for_ptx : lower_for_cpu)(kernel, symbol, target, module);
  // Only tiles of SMLAD take every general register.
  if (target.cpu.has(MatrixOpcode::smlad)) copy_busy_pointers(*module.getFunction(symbol));

  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream)) {
    bug("kernel {} gave invalid LLVM IR: {}", kernel.name, problems);
  }

  context.setDiagnosticHandlerCallBack(collect, &problem_stream);
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  {
    PassesWithWholeVptBlocks passes;
    // An address that has been replaced is dead, but would keep its loop's counter alive.
    if (target.cpu.microcontroller) passes.add(llvm::createDeadCodeEliminationPass());
    const auto format =
        target.is_gpu() ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
    expect(!machine.addPassesToEmitFile(passes, stream, nullptr, format), "LLVM emits this format");
    passes.run(module);
  }
  if (!problems.empty()) bug("LLVM cannot compile kernel {}: {}", kernel.name, problems);
  return std::string(output);
}

std::string symbol_of(std::span<const Kernel> kernels, size_t i, const Target& target) {
  return target.is_gpu() ? kernels[i].name : fmt::format("ingot_kernel_{}", i);
}

std::vector<std::string> compile_each(std::span<const Kernel> kernels, const Target& target,
                                      const std::function<void(int)>& progress) {
  std::vector<std::string> outputs(kernels.size());
  std::atomic<size_t> next = 0;
  std::atomic<int> done = 0;
  const auto work = [&](bool reports) {
    const auto machine = make_machine(target, kernels);
    for (size_t i = next++; i < kernels.size(); i = next++) {
      outputs[i] = compile(kernels[i], symbol_of(kernels, i, target), target, *machine);
      ++done;
      if (reports && progress) progress(done);
    }
  };

  // A thread costs a target machine's time and memory, which a few kernels do not repay.
  constexpr size_t kernels_a_thread = 4;
  constexpr size_t most_threads = 8;
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  const size_t threads = std::min({cores, most_threads, kernels.size() / kernels_a_thread});
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(work, false));
  work(true);
  for (auto& helper : helpers) helper.get();
  if (progress) progress(done);
  return outputs;
}

/// Shared memory takes 32-bit addresses, which saves registers. LLVM offers that only as a global
/// option, and the linker resets those, so it is set for each module.
void use_short_shared_pointers() {
  llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr");
  if (option != nullptr) static_cast<llvm::cl::opt<bool>*>(option)->setValue(true);
}

}  // namespace

std::vector<Object> compile_objects(std::span<const Kernel> kernels, const Target& target,
                                    const std::function<void(int)>& progress) {
  register_back_ends();
  std::vector<Object> objects;
  for (std::string& bytes : compile_each(kernels, target, progress)) {
    objects.push_back({symbol_of(kernels, objects.size(), target), std::move(bytes)});
  }
  return objects;
}

std::string compile_ptx(std::span<const Kernel> kernels, const Target& target,
                        const std::function<void(int)>& progress) {
  register_back_ends();
  use_short_shared_pointers();
  const int version = ptx_version(target.gpu, kernels);
  std::string module = fmt::format(
      ".version {}.{}\n.target {}\n.address_size 64\n\n.extern .shared .align {} .b8 {}[];\n",
      version / 10, version % 10, target.gpu.architecture(), target.gpu.warpgroups ? 1024 : 128,
      ptx_shared_symbol);
  for (const std::string& text : compile_each(kernels, target, progress)) {
    const size_t entry = text.find(".visible .entry");
    expect(entry != std::string::npos, "PTX has an entry");
    module += "\n" + text.substr(entry);
  }
  return module;
}

}  // namespace ingot
