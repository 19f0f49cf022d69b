#include "emitters/llvm/stack.h"

#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/LEB128.h>
#include <llvm/Support/MemoryBuffer.h>

#include <map>
#include <set>

#include "ir/error.h"

namespace ingot {
namespace {

using llvm::cantFail;
using llvm::object::SectionRef;

/// The functions of an object in which each has a section to itself.
class CallGraph {
 public:
  explicit CallGraph(std::string_view bytes) {
    const auto aligned = llvm::MemoryBuffer::getMemBufferCopy(bytes);
    const auto object = cantFail(llvm::object::ObjectFile::createObjectFile(*aligned));
    for (const auto& symbol : object->symbols()) {
      const auto section = cantFail(symbol.getSection());
      if (section != object->section_end())
        sections_[cantFail(symbol.getName()).str()] = section->getIndex();
    }
    for (const SectionRef& relocations : object->sections()) {
      const auto subject = cantFail(relocations.getRelocatedSection());
      if (subject == object->section_end()) continue;
      for (const auto& relocation : relocations.relocations()) {
        const auto symbol = relocation.getSymbol();
        if (symbol == object->symbol_end()) continue;
        const auto target = cantFail(symbol->getSection());
        if (target == object->section_end()) {
          functions_[subject->getIndex()].imports.insert(cantFail(symbol->getName()).str());
        } else if (cantFail(subject->getName()) == ".stack_sizes") {
          functions_[target->getIndex()].frame = size_after_address(*subject);
        } else if (target->isText() && target != subject) {
          functions_[subject->getIndex()].calls.insert(target->getIndex());
        }
      }
    }
  }

  /// What the object imports is looked up in `library`.
  uint64_t depth(const std::string& symbol, const CallGraph& library) const {
    return depth(sections_.at(symbol), library);
  }

 private:
  struct Function {
    uint64_t frame = 0;
    std::set<uint64_t> calls;  // sections
    std::set<std::string> imports;
  };

  static uint64_t size_after_address(const SectionRef& record) {
    return llvm::decodeULEB128(cantFail(record.getContents()).bytes_begin() + sizeof(uint32_t));
  }

  uint64_t depth(uint64_t section, const CallGraph& library) const {
    expect(functions_.contains(section), "LLVM records each function's frame");
    const Function& function = functions_.at(section);
    uint64_t below = 0;
    for (const uint64_t callee : function.calls) below = std::max(below, depth(callee, library));
    for (const std::string& name : function.imports)
      below = std::max(below, library.depth(name, library));
    return function.frame + below;
  }

  std::map<std::string, uint64_t> sections_;  // of each symbol
  std::map<uint64_t, Function> functions_;    // by section
};

}  // namespace

std::vector<uint32_t> measure_stacks(std::span<const Object> kernels,
                                     std::string_view helpers_object) {
  const CallGraph helpers(helpers_object);
  std::vector<uint32_t> stacks;
  for (const Object& kernel : kernels)
    stacks.push_back(CallGraph(kernel.bytes).depth(kernel.symbol, helpers));
  return stacks;
}

}  // namespace ingot
