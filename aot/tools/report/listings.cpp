#include "aot/tools/report/listings.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "aot/bundle/notes.h"

namespace ingot {
namespace {

using Kernels = std::span<const ingot_format_kernel>;

/// A kernel begins on the line that names it, and they lie in the order of their records.
std::vector<std::string> split_source(const BundleFile& file, Kernels kernels,
                                      const std::string& code) {
  std::vector<std::string> listings(kernels.size());
  std::istringstream lines(code);
  size_t current = 0;
  int number = 0;
  for (std::string line; !kernels.empty() && std::getline(lines, line);) {
    const bool has_next = current + 1 < kernels.size();
    if (has_next &&
        line.find(fmt::format(" {}(", file.string(kernels[current + 1].name))) != line.npos) {
      ++current;
    }
    for (size_t tab = 0; (tab = line.find('\t', tab)) != line.npos;) line.replace(tab, 1, "  ");
    listings[current] += fmt::format("{:6}  {}\n", ++number, printable(line));
  }
  return listings;
}

struct InstructionSet {
  const char* triple = nullptr;
  const char* features = "";
};

/// The widest of its family, since a later processor decodes all that an earlier one does.
InstructionSet instruction_set(int architecture) {
  switch (architecture) {
    case INGOT_ARCHITECTURE_X86_64: return {"x86_64"};
    case INGOT_ARCHITECTURE_AARCH64: return {"aarch64", "+all"};
    case INGOT_ARCHITECTURE_ARM: return {"armv8a", "+neon,+fp-armv8,+hwdiv-arm"};
    case INGOT_ARCHITECTURE_CORTEX_M: return {"thumbv8.1m.main", "+mve.fp,+fp-armv8d16,+lob"};
    case INGOT_ARCHITECTURE_RISCV64: return {"riscv64", "+m,+a,+f,+d,+c,+v"};
    case INGOT_ARCHITECTURE_RISCV32: return {"riscv32", "+m,+c"};
    default: return {};
  }
}

std::vector<std::string> split_image(Kernels kernels, std::string_view image,
                                     const InstructionSet& set, Disassembler disassembler) {
  std::set<size_t> ends{image.size()};
  for (const ingot_format_kernel& kernel : kernels) ends.insert(kernel.offset);
  std::vector<std::string> listings;
  for (const ingot_format_kernel& kernel : kernels) {
    const size_t end = *ends.upper_bound(kernel.offset);  // the loader has checked the offset
    const std::string_view code = image.substr(kernel.offset, end - kernel.offset);
    std::string text = fmt::format("{} bytes at offset 0x{:x}", code.size(), kernel.offset);
    if (end == image.size()) text += ", with the helpers and constants of all kernels";
    if (disassembler == nullptr) text += ". `ingot`, unlike `ingot-run`, shows the instructions.";
    if (disassembler != nullptr && set.triple != nullptr) {
      text += "\n\n" + disassembler(code, kernel.offset, set.triple, set.features);
    }
    listings.push_back(std::move(text));
  }
  return listings;
}

}  // namespace

std::vector<std::string> kernel_listings(const BundleFile& file,
                                         const ingot_format_variant& variant,
                                         Disassembler disassembler) {
  const Kernels kernels = file.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels);
  const std::string code = file.read_code(variant);
  if (variant.backend != INGOT_BACKEND_CPU) return split_source(file, kernels, code);
  return split_image(kernels, code, instruction_set(variant.architecture), disassembler);
}

}  // namespace ingot
