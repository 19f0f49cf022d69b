// Writes a relocatable ELF object from finished bytes. It has symbols, and never a relocation.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "aot/io/files.h"

namespace ingot {

struct ElfSymbol {
  std::string name;
  uint64_t offset;  // with the Thumb bit, if any
  uint64_t size;
};

/// Read-only data, or code whose symbols are functions.
struct ElfSection {
  std::string name;
  std::string contents;
  uint64_t alignment = 1;
  bool is_code = false;
  std::vector<ElfSymbol> symbols;
};

struct ElfMachine {
  uint16_t number;
  uint32_t flags;
  bool is_64_bit;
  /// The machine's FEATURE_1_AND property, and the protections in it that the code suits. A linker
  /// marks a program only with those that all of its objects claim.
  uint32_t property = 0;
  uint32_t protections = 0;
};

void write_elf(OutputFile& file, const ElfMachine& machine,
               const std::vector<ElfSection>& sections);

}  // namespace ingot
