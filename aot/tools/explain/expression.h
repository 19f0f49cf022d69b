// The expression that a register holds, as a graph with one node for each value. Loops make cycles.
// It is built without recursion, and its size is linear in the function's.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "aot/tools/explain/bits.h"
#include "aot/tools/explain/flow.h"

namespace ingot::ptx {

struct Edge {
  int node;
  std::string note;  // the part that it plays, such as "else"
};

struct Node {
  std::string name;  // unique; empty for constants and symbols
  std::string text;  // what makes the value; empty for a register at which to stop
  int line = 0;
  std::vector<Edge> operands;

  /// The instruction, if the node is all of its result and the operands are its own.
  const Instruction* instruction = nullptr;
  /// A load's base register, and what is added to it, such as "+16".
  std::optional<Edge> address;
};

/// A part of a register, as one definition leaves it.
struct Value {
  int register_number = 0;
  Origin origin;
  Part part;

  auto operator<=>(const Value&) const = default;
};

struct Expression {
  std::vector<Node> nodes;
  std::vector<Edge> roots;  // each with the name that was asked about
};

/// Follows values back to loads, constants and the registers in `stops`. A value that is a pair of
/// halves gives two roots.
Expression trace(const Function& function, Flow& flow, const std::vector<Value>& values,
                 const std::set<int>& stops);

}  // namespace ingot::ptx
