#include "aot/tools/export/elf_writer.h"

#include <elf.h>

#include <array>

#include "ir/index.h"

namespace ingot {
namespace {

template <class Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <class FileHeader, class SectionHeader, class Symbol>
class ElfWriter {
 public:
  explicit ElfWriter(OutputFile& file) : file_(file) { file_.append(bytes_of(FileHeader{})); }

  void write(const ElfMachine& machine, const std::vector<ElfSection>& sections) {
    std::string symbols(bytes_of(Symbol{}));
    for (const ElfSection& section : sections) {
      for (const ElfSymbol& symbol : section.symbols) {
        Symbol record{.st_name = add_name(symbol.name)};
        record.st_value = symbol.offset;
        record.st_size = symbol.size;
        record.st_info = ELF64_ST_INFO(STB_GLOBAL, section.is_code ? STT_FUNC : STT_OBJECT);
        record.st_shndx = headers_.size();
        symbols += bytes_of(record);
      }
      add_section(add_name(section.name), SHT_PROGBITS, section.contents, section.alignment)
          .sh_flags = SHF_ALLOC | (section.is_code ? SHF_EXECINSTR : 0);
    }
    add_section(add_name(".note.GNU-stack"), SHT_PROGBITS, "", 1);  // the stack is not executable
    if (machine.protections != 0) add_property_note(machine);
    SectionHeader& table = add_section(add_name(".symtab"), SHT_SYMTAB, symbols, 8);
    table.sh_link = headers_.size();
    table.sh_info = 1;  // the first global symbol
    table.sh_entsize = sizeof(Symbol);
    const uint32_t names_name = add_name(".strtab");
    add_section(names_name, SHT_STRTAB, names_, 1);
    finish(machine);
  }

 private:
  uint32_t add_name(const std::string& name) {
    const auto offset = static_cast<uint32_t>(names_.size());
    names_ += name + '\0';
    return offset;
  }

  void align(int64_t alignment) {
    const auto size = static_cast<int64_t>(file_.size());
    file_.append(std::string(round_up(size, alignment) - size, '\0'));
  }

  SectionHeader& add_section(uint32_t name, uint32_t type, std::string_view contents,
                             int64_t alignment) {
    align(alignment);
    SectionHeader header{.sh_name = name, .sh_type = type};
    header.sh_offset = file_.size();
    header.sh_size = contents.size();
    header.sh_addralign = alignment;
    file_.append(contents);
    return headers_.emplace_back(header);
  }

  void add_property_note(const ElfMachine& machine) {
    const std::array<uint32_t, 4> property{machine.property, 4, machine.protections, 0};
    const Elf64_Nhdr header{sizeof ELF_NOTE_GNU, sizeof property, NT_GNU_PROPERTY_TYPE_0};
    std::string note(bytes_of(header));
    note.append(bytes_of(ELF_NOTE_GNU)).append(bytes_of(property));
    add_section(add_name(".note.gnu.property"), SHT_NOTE, note, 8).sh_flags = SHF_ALLOC;
  }

  void finish(const ElfMachine& machine) {
    align(8);
    FileHeader header{
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_REL,
        .e_machine = machine.number,
        .e_version = EV_CURRENT,
        .e_flags = machine.flags,
        .e_ehsize = sizeof header,
        .e_shentsize = sizeof(SectionHeader)};
    if (machine.is_64_bit) header.e_ident[EI_CLASS] = ELFCLASS64;
    header.e_shoff = file_.size();
    header.e_shnum = headers_.size();
    header.e_shstrndx = headers_.size() - 1;
    file_.append(std::as_bytes(std::span(headers_)));
    file_.write_at(0, std::as_bytes(std::span(&header, 1)));
  }

  OutputFile& file_;
  std::vector<SectionHeader> headers_{SectionHeader{}};
  std::string names_{'\0'};  // of both sections and symbols
};

}  // namespace

void write_elf(OutputFile& file, const ElfMachine& machine,
               const std::vector<ElfSection>& sections) {
  if (machine.is_64_bit) {
    ElfWriter<Elf64_Ehdr, Elf64_Shdr, Elf64_Sym>(file).write(machine, sections);
  } else {
    ElfWriter<Elf32_Ehdr, Elf32_Shdr, Elf32_Sym>(file).write(machine, sections);
  }
}

}  // namespace ingot
