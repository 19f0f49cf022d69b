// From the names and the line that a user gives to the values that they mean.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "aot/tools/explain/expression.h"

namespace ingot::ptx {

/// What a line writes to a register, or else what the register holds on reaching it. With a line
/// of 0 the register must have one definition. The name may end in `.lo` or `.hi`.
std::vector<Value> find_values(const Function& function, Flow& flow, std::string name, int line);

/// Every register that has one of the names, in any block of braces. Both throw `Error` for a name
/// that the function does not use.
std::set<int> find_registers(const Function& function, const std::vector<std::string>& names);

/// The first few, with commas, and how many more there are.
std::string list_some(const std::vector<std::string>& items, std::string_view separator = ", ");

}  // namespace ingot::ptx
