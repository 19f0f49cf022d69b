// Where the bits of a result come from. Every answer is exact: where an instruction might mix bits
// in a way that is not known here, there is none, and the caller shows the instruction whole.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "aot/tools/explain/function.h"

namespace ingot::ptx {

/// Some neighbouring bits of a value. By default, all of it.
struct Part {
  int offset = 0;
  int bits = 0;

  bool is_whole() const { return bits == 0; }
  auto operator<=>(const Part&) const = default;
};

struct Piece {
  const Element* element;
  Part part;
};

/// Of a literal such as `-1`, `0x3c00` or `0f3F800000`.
std::optional<uint64_t> literal_bits(std::string_view text);

/// Gives the value of an operand, if it is a constant.
using ConstantFinder = std::function<std::optional<uint64_t>(const Element&)>;

/// The operand bits that a part of a result is a plain copy of: through a move, a pack or an
/// unpack, and for less than the whole result also a shift, a byte permutation or an extension.
std::optional<Piece> copied_piece(const Instruction& instruction, size_t result, Part part,
                                  const ConstantFinder& constant_of);

/// The operand bits that a part of a result is computed from, addresses aside. The whole of a
/// result always has an answer.
std::optional<std::vector<Piece>> pieces_read(const Instruction& instruction, size_t result,
                                              Part part);

/// Whether the instruction makes two or more values side by side in one register.
bool makes_pair(const Instruction& instruction);

/// The k of a butterfly shuffle that gives every lane the value of lane XOR k.
std::optional<int> butterfly_distance(const Instruction& instruction,
                                      const ConstantFinder& constant_of);

}  // namespace ingot::ptx
