// What the builder's source files share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace ingot {

struct Builder::State {
  struct Scope {
    Block block;
    int serial;  // tells apart the scopes that have had one depth
    bool is_loop;
  };

  struct Definition {
    int depth;
    int serial;
    std::optional<Scalar> literal;
  };

  DType index_type;
  Kernel kernel;
  std::vector<Scope> scopes{{{}, 0, false}};
  int next_serial = 1;
  std::vector<Definition> definitions;  // of each value
  std::unordered_map<std::string, Value> pure_values;
  std::function<Value(int)> load_symbol;
  std::map<int, Value> symbols;

  int depth() const { return static_cast<int>(scopes.size()) - 1; }
  int depth(Value value) const { return definitions.at(value.number).depth; }
  bool is_visible(Value value) const;

  Value define(Type type, int at_depth);
  void open(bool is_loop);
  Block close(Values yields);
  /// Finds or makes an instruction without effects. `key` tells its kind and settings from others.
  Value pure(InstructionKind kind, std::string key, Values operands, Type type);
  Value symbol(int number);
};

/// Removes what has no effect, and records what is done with each parameter.
void prune(Kernel& kernel);

}  // namespace ingot
