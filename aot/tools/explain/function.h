// One PTX function, with every register and label resolved in its own block of braces. Only the
// grammar is known here, not the instruction set, so an opcode of a later PTX version still parses.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aot/tools/explain/tokens.h"

namespace ingot::ptx {

/// A register, a constant or a symbol.
struct Element {
  std::string text;  // as written, less the spaces
  int register_number = -1;
  bool is_decorated = false;  // as in `!%p`, `%r.h0` or `%rd+8`

  bool is_register() const { return register_number >= 0; }
};

struct Operand {
  std::vector<Element> elements;  // several for a list in braces
  bool is_address = false;
};

struct Instruction {
  int line = 0;
  int scope = 0;
  std::string opcode;  // with all its modifiers
  std::optional<Element> guard;
  std::vector<Element> results;   // `_` is one too
  std::vector<Operand> operands;  // what it reads
  std::vector<size_t> targets;    // where a branch may go, as positions among the instructions

  /// Of `ld.global.f32`, that is `ld`.
  std::string_view operation() const;
  std::vector<std::string_view> modifiers() const;
  bool has_modifier(std::string_view modifier) const;
};

/// What a device function is given, or what a call in this function passes or returns.
enum class Role { plain, own_parameter, call_parameter };

/// The carry flag and the scalar parameters of calls count as registers too.
struct Register {
  std::string name;
  int bits = 0;
  int scope = 0;
  Role role = Role::plain;
};

struct Label {
  std::string name;
  size_t position = 0;
  int line = 0;
};

struct Function {
  std::string name;
  int first_line = 0;
  int last_line = 0;
  std::vector<Register> registers;  // those that an instruction mentions
  std::vector<Instruction> instructions;
  std::vector<Label> labels;
  std::vector<int> scope_parents;  // -1 for the outermost
};

struct FunctionPlace {
  std::string name;
  bool is_kernel = false;
  size_t position = 0;  // among the tokens
};

/// Lists the functions that have a body. Both throw `Error` for malformed PTX.
std::vector<FunctionPlace> find_functions(Tokens& tokens);
Function parse_function(Tokens& tokens, const FunctionPlace& place);

/// The width of a type such as `b32`, `f16x2` or `pred`, and 0 for any other modifier.
int type_bits(std::string_view modifier);

}  // namespace ingot::ptx
