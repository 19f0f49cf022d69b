// The names that nested blocks of braces declare, while a function is being parsed.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "aot/tools/explain/function.h"

namespace ingot::ptx {

struct Declaration {
  int bits = 0;
  int64_t count = 0;  // of `%r<count>`, or 0 for a single name
  int lanes = 1;      // of a vector register
  Role role = Role::plain;
};

/// Adds scopes and registers to a function. An inner name hides an outer one.
class Scopes {
 public:
  /// The outermost scope is open from the start.
  explicit Scopes(Function& function);

  int current() const { return open_.back().number; }
  size_t depth() const { return open_.size(); }
  void open();
  void close() { open_.pop_back(); }

  void declare(std::string_view name, const Declaration& declaration);

  /// The register that a word means here; each lane for a whole vector; or nothing.
  std::vector<Element> find(std::string_view word);

 private:
  struct Scope {
    int number;
    std::map<std::string_view, Declaration> singles;
    std::map<std::string_view, Declaration> families;
    std::map<std::string, int> numbers;  // a family may be huge, so these are given out on use

    const Declaration* declaration_of(std::string_view name) const;
  };

  Element use(Scope& scope, const std::string& name, const Declaration& declaration);

  Function& function_;
  std::vector<Scope> open_;
};

/// Such as `%tid.x`.
bool is_special_register(std::string_view word);

}  // namespace ingot::ptx
