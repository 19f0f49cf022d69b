#include "aot/tools/explain/bits.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace ingot::ptx {
namespace {

const Element zero{"0"};

/// Those of an opcode's modifiers that are types. The result's comes first.
std::vector<std::string_view> types_of(const Instruction& instruction) {
  std::vector<std::string_view> types = instruction.modifiers();
  std::erase_if(types, [](std::string_view modifier) { return type_bits(modifier) == 0; });
  return types;
}

bool is_integer_type(std::string_view type) {
  return (type[0] == 'u' || type[0] == 's') && !type.ends_with("x2");
}

bool is_pair_type(std::string_view type) { return type.ends_with("x2"); }

/// Whether there are so many operands, and each is a single value.
bool has_operands(const Instruction& instruction, size_t count) {
  return instruction.operands.size() == count &&
         std::ranges::all_of(instruction.operands, [](const Operand& operand) {
           return operand.elements.size() == 1 && !operand.is_address;
         });
}

const Element& operand_at(const Instruction& instruction, size_t number) {
  return instruction.operands[number].elements[0];
}

/// Two reads of a counter differ, so the move that reads one is worth seeing.
bool is_counter(const Element& element) {
  return !element.is_register() &&
         (element.text.starts_with("%clock") || element.text.starts_with("%globaltimer") ||
          element.text.starts_with("%pm"));
}

std::optional<Piece> moved_piece(const Instruction& move, size_t result, Part part) {
  if (move.operands.size() != 1 || move.operands[0].is_address) return {};
  const std::vector<Element>& sources = move.operands[0].elements;
  if (sources.empty() || is_counter(sources[0])) return {};
  if (sources.size() == move.results.size()) return Piece{&sources[result], part};

  const std::vector<std::string_view> types = types_of(move);
  const int count = static_cast<int>(std::max(sources.size(), move.results.size()));
  const int width = types.empty() ? 0 : type_bits(types[0]) / count;
  if (width == 0 || part.offset + part.bits > (sources.size() == 1 ? width : width * count)) {
    return {};
  }
  if (sources.size() == 1) {
    const int start = static_cast<int>(result) * width;
    return Piece{&sources[0], {start + part.offset, part.is_whole() ? width : part.bits}};
  }
  const Part within{part.offset % width, part.bits};
  if (move.results.size() != 1 || part.is_whole() || within.offset + within.bits > width) return {};
  return Piece{&sources[part.offset / width], part.bits == width ? Part{} : within};
}

std::optional<Piece> shifted_piece(const Instruction& shift, std::string_view type, Part part,
                                   uint64_t amount) {
  const int width = type_bits(type);
  if (amount >= static_cast<uint64_t>(width) || amount % part.bits != 0) return {};
  const bool goes_left = shift.operation() == "shl";
  const int offset = part.offset + static_cast<int>(amount) * (goes_left ? -1 : 1);
  if (offset >= 0 && offset + part.bits <= width) {
    return Piece{&operand_at(shift, 0), {offset, part.bits}};
  }
  if (offset + part.bits <= 0 || (offset >= width && type[0] != 's')) return Piece{&zero};
  return {};
}

/// Each four bits of the selector pick one of eight bytes, or with the top bit its sign.
std::optional<Piece> permuted_piece(const Instruction& permutation, Part part, uint64_t selector) {
  if (permutation.opcode != "prmt.b32" || part.offset % 8 != 0 || part.bits % 8 != 0) return {};
  const auto pick = [&](int byte) {
    return static_cast<int>(selector >> (4 * (part.offset / 8 + byte)) & 15);
  };
  for (int byte = 0; byte < part.bits / 8; ++byte) {
    if (pick(byte) >= 8 || pick(byte) != pick(0) + byte || pick(byte) / 4 != pick(0) / 4) return {};
  }
  return Piece{&operand_at(permutation, pick(0) / 4), {8 * (pick(0) % 4), part.bits}};
}

bool converts_integers(const Instruction& instruction, const std::vector<std::string_view>& types) {
  return instruction.operation() == "cvt" && instruction.modifiers().size() == 2 &&
         types.size() == 2 && std::ranges::all_of(types, is_integer_type) &&
         has_operands(instruction, 1);
}

/// For an `x2` instruction: the same half of each operand, or one operand of a packing conversion.
std::optional<std::vector<Piece>> half_read(const Instruction& instruction, int half) {
  const std::string_view source = types_of(instruction).back();
  if (!has_operands(instruction, instruction.operands.size())) return {};
  if (!is_pair_type(source)) {
    if (instruction.operation() != "cvt" || !has_operands(instruction, 2)) return {};
    return {{Piece{&operand_at(instruction, 1 - half)}}};
  }
  const int bits = type_bits(source) / 2;
  const bool compares = instruction.operation().starts_with("set");
  std::vector<Piece> pieces;
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    const bool is_predicate = compares && i == 2;
    pieces.push_back(
        {&operand_at(instruction, i), is_predicate ? Part{} : Part{half * bits, bits}});
  }
  return pieces;
}

/// How many of the first operands give each of their bits to the same bit of the result.
size_t bitwise_operands(const Instruction& instruction) {
  const std::string_view operation = instruction.operation();
  if (operation == "not" || operation == "shfl") return 1;
  if (operation == "and" || operation == "or" || operation == "xor" || operation == "selp")
    return 2;
  return operation == "lop3" ? 3 : 0;
}

/// A tensor core's result adds to the matching accumulator, and to no other.
bool is_accumulator(const Instruction& instruction, size_t operand) {
  const std::string_view operation = instruction.operation();
  return ((operation == "mma" && operand == 2) || (operation == "wgmma" && operand == 0)) &&
         instruction.operands[operand].elements.size() == instruction.results.size();
}

/// The first `narrowed` operands give only a part.
std::vector<Piece> all_operands(const Instruction& instruction, size_t result, size_t narrowed,
                                Part part) {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    const Operand& operand = instruction.operands[i];
    if (is_accumulator(instruction, i)) {
      pieces.push_back({&operand.elements[result]});
    } else if (!operand.is_address) {
      for (const Element& element : operand.elements) {
        pieces.push_back({&element, i < narrowed ? part : Part{}});
      }
    }
  }
  return pieces;
}

}  // namespace

std::optional<uint64_t> literal_bits(std::string_view text) {
  const bool is_negative = text.starts_with('-');
  if (is_negative) text.remove_prefix(1);
  if (text.ends_with('U')) text.remove_suffix(1);
  int base = text.starts_with('0') ? 8 : 10;
  if (text.size() > 2 && text[0] == '0' && std::isalpha(static_cast<unsigned char>(text[1]))) {
    const int kind = std::tolower(static_cast<unsigned char>(text[1]));
    if (is_negative && (kind == 'f' || kind == 'd')) return {};
    base = kind == 'b' ? 2 : 16;
    text.remove_prefix(2);
  }
  uint64_t value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (problem != std::errc() || end != text.data() + text.size()) return {};
  return is_negative ? 0 - value : value;
}

std::optional<Piece> copied_piece(const Instruction& instruction, size_t result, Part part,
                                  const ConstantFinder& constant_of) {
  const std::string_view operation = instruction.operation();
  if (operation == "mov") return moved_piece(instruction, result, part);
  const std::vector<std::string_view> types = types_of(instruction);
  const int end = part.offset + part.bits;
  if (part.is_whole() || types.empty() || end > type_bits(types[0])) return {};
  if ((operation == "shl" || operation == "shr") && has_operands(instruction, 2)) {
    const std::optional<uint64_t> amount = constant_of(operand_at(instruction, 1));
    if (amount) return shifted_piece(instruction, types[0], part, *amount);
  } else if (operation == "prmt" && has_operands(instruction, 3)) {
    const std::optional<uint64_t> selector = constant_of(operand_at(instruction, 2));
    if (selector) return permuted_piece(instruction, part, *selector);
  } else if (converts_integers(instruction, types)) {
    if (end <= type_bits(types[1])) return Piece{&operand_at(instruction, 0), part};
    if (part.offset >= type_bits(types[1]) && types[1][0] == 'u') return Piece{&zero};
  }
  return {};
}

std::optional<std::vector<Piece>> pieces_read(const Instruction& instruction, size_t result,
                                              Part part) {
  const std::vector<std::string_view> types = types_of(instruction);
  const bool has_pairs = std::ranges::any_of(types, is_pair_type);
  if (part.is_whole()) {
    if (converts_integers(instruction, types) && type_bits(types[0]) < type_bits(types[1])) {
      return all_operands(instruction, result, 1, {0, type_bits(types[0])});
    }
    if (has_pairs && instruction.operation() == "setp" && result < 2) {
      if (auto pieces = half_read(instruction, static_cast<int>(result))) return pieces;
    }
    return all_operands(instruction, result, 0, {});
  }
  if (has_pairs && 2 * part.bits == type_bits(types[0]) &&
      (part.offset == 0 || part.offset == part.bits)) {
    return half_read(instruction, part.offset / part.bits);
  }
  const size_t narrowed = bitwise_operands(instruction);
  if (narrowed == 0 || result != 0) return {};
  return all_operands(instruction, result, narrowed, part);
}

bool makes_pair(const Instruction& instruction) {
  if (instruction.operation() == "mov") {
    return instruction.operands.size() == 1 && instruction.operands[0].elements.size() > 1;
  }
  const std::vector<std::string_view> types = types_of(instruction);
  return instruction.operation() != "setp" && std::ranges::any_of(types, is_pair_type);
}

std::optional<int> butterfly_distance(const Instruction& instruction,
                                      const ConstantFinder& constant_of) {
  if (instruction.operation() != "shfl" || !instruction.has_modifier("bfly") ||
      !(has_operands(instruction, 3) || has_operands(instruction, 4))) {
    return {};
  }
  const std::optional<uint64_t> distance = constant_of(operand_at(instruction, 1));
  const std::optional<uint64_t> limits = constant_of(operand_at(instruction, 2));
  if (!distance || !limits) return {};
  // Beyond the clamp, or across segments of the warp, some lanes would keep their own value.
  const uint64_t segments = *limits >> 8 & 31;
  if (((*limits | segments) & 31) != 31 || (*distance & segments) != 0) return {};
  return static_cast<int>(*distance & 31);
}

}  // namespace ingot::ptx
