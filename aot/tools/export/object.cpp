#include "aot/tools/export/object.h"

#include <elf.h>

#include <algorithm>
#include <set>

#include "aot/io/outputs.h"
#include "aot/tools/export/elf_writer.h"
#include "aot/tools/export/embed.h"
#include "ir/error.h"

namespace ingot {
namespace {

const ingot_format_variant& choose_variant(const BundleFile& bundle, const std::string& target) {
  std::vector<const ingot_format_variant*> fitting;
  std::string names;
  for (const auto& variant : bundle.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)) {
    if (variant.backend != INGOT_BACKEND_CPU) continue;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", bundle.string(variant.name));
    if (target.empty() || target == bundle.string(variant.name)) fitting.push_back(&variant);
  }
  if (names.empty()) fail("{} has no CPU variant", bundle.name());
  if (fitting.size() != 1) fail("an object holds one variant: choose with --target from {}", names);
  return *fitting[0];
}

/// Whether each kernel's first four bytes are one of these. Older bundles have no landing pads.
bool kernels_begin_with(const BundleFile& bundle, const ingot_format_variant& variant,
                        std::initializer_list<std::string_view> pads) {
  const std::string code = bundle.read_code(variant);
  return std::ranges::all_of(
      bundle.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels),
      [&](const ingot_format_kernel& kernel) {
        return std::ranges::count(pads, code.substr(kernel.offset, 4)) > 0;
      });
}

/// Kernels return only to where they were called from, so they always suit a shadow stack.
ElfMachine x86_machine(const BundleFile& bundle, const ingot_format_variant& variant) {
  constexpr std::string_view endbr64 = "\xf3\x0f\x1e\xfa";
  uint32_t protections = GNU_PROPERTY_X86_FEATURE_1_SHSTK;
  if (kernels_begin_with(bundle, variant, {endbr64})) protections |= GNU_PROPERTY_X86_FEATURE_1_IBT;
  return {EM_X86_64, 0, true, GNU_PROPERTY_X86_FEATURE_1_AND, protections};
}

ElfMachine aarch64_machine(const BundleFile& bundle, const ingot_format_variant& variant) {
  constexpr std::string_view bti_c = "\x5f\x24\x03\xd5";
  constexpr std::string_view paciasp = "\x3f\x23\x03\xd5";
  constexpr uint32_t guarded_control_stack = 1 << 2;
  uint32_t protections = guarded_control_stack;
  if (kernels_begin_with(bundle, variant, {bti_c, paciasp}))
    protections |= GNU_PROPERTY_AARCH64_FEATURE_1_BTI | GNU_PROPERTY_AARCH64_FEATURE_1_PAC;
  return {EM_AARCH64, 0, true, GNU_PROPERTY_AARCH64_FEATURE_1_AND, protections};
}

/// Kernels take only integers and pointers, so an Arm object claims no float ABI and links with
/// any. RISC-V has no way to say that, and gets the ABI that goes with the variant's features.
ElfMachine machine_of(const BundleFile& bundle, const ingot_format_variant& variant) {
  switch (variant.architecture) {
    case INGOT_ARCHITECTURE_X86_64: return x86_machine(bundle, variant);
    case INGOT_ARCHITECTURE_AARCH64: return aarch64_machine(bundle, variant);
    case INGOT_ARCHITECTURE_ARM:
    case INGOT_ARCHITECTURE_CORTEX_M: return {EM_ARM, EF_ARM_EABI_VER5, false};
    case INGOT_ARCHITECTURE_RISCV32:
    case INGOT_ARCHITECTURE_RISCV64: break;
    default: fail("{}: its architecture is one that this tool does not know", bundle.name());
  }
  ElfMachine riscv{EM_RISCV, 0, variant.architecture == INGOT_ARCHITECTURE_RISCV64};
  for (const auto& need :
       bundle.table<ingot_format_requirement>(INGOT_TABLE_REQUIREMENTS, variant.requirements)) {
    const std::string_view feature = bundle.string(need.name);
    if (feature == "c") riscv.flags |= EF_RISCV_RVC;
    if (feature == "d") riscv.flags |= EF_RISCV_FLOAT_ABI_DOUBLE;
  }
  return riscv;
}

std::vector<ElfSymbol> kernel_symbols(const BundleFile& bundle, const ingot_format_variant& variant,
                                      const std::string& name, uint64_t code_bytes) {
  const auto kernels = bundle.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels);
  const uint64_t thumb_bit = variant.architecture == INGOT_ARCHITECTURE_CORTEX_M ? 1 : 0;
  std::set<uint64_t> starts{code_bytes};
  for (const ingot_format_kernel& kernel : kernels) starts.insert(kernel.offset);
  std::vector<ElfSymbol> symbols;
  for (const ingot_format_kernel& kernel : kernels) {
    symbols.push_back({fmt::format("{}_kernel_{}", name, symbols.size()), kernel.offset | thumb_bit,
                       *starts.upper_bound(kernel.offset) - kernel.offset});
  }
  return symbols;
}

}  // namespace

void write_object(const BundleFile& bundle, const std::string& target, const std::string& name,
                  const std::string& object_path) {
  check_identifier(name);
  if (!object_path.ends_with(".o")) fail("{}: the output's name must end in .o", object_path);
  const std::string header_path = object_path.substr(0, object_path.size() - 1) + "h";
  check_outputs({{object_path}, {header_path, Output::derived}}, {bundle.name()});
  if (ingot_find_dimension(&bundle.bundle(), INGOT_DEVICE_DIMENSION) != INGOT_NOT_FOUND)
    fail("{}: an object file runs on one device; compile without --devices", bundle.name());
  const ingot_format_variant& variant = choose_variant(bundle, target);

  std::vector<ElfSection> sections;
  for (const uint32_t number : bundle.table<uint32_t>(INGOT_TABLE_INDICES, variant.sections)) {
    const ingot_format_section& stored = bundle.sections()[number];
    const size_t slot = sections.size();
    const bool is_code = slot == INGOT_SLOT_CODE;
    const std::string data_name = fmt::format("{}_data_{}", name, slot);
    sections.push_back({is_code ? ".text.ingot." + name : ".rodata.ingot." + data_name,
                        bundle.read(stored), uint64_t{1} << stored.alignment_log2, is_code,
                        is_code ? kernel_symbols(bundle, variant, name, stored.bytes)
                                : std::vector<ElfSymbol>{{data_name, 0, stored.bytes}}});
  }
  OutputFile header(header_path);
  header.append(typed_header(bundle, variant, name));
  OutputFile object(object_path);
  write_elf(object, machine_of(bundle, variant), sections);
  header.commit();
  object.commit();
}

}  // namespace ingot
