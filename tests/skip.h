// For C++ tests that lack a device or a program.
#pragma once

#include <string>

namespace ingot {

/// Reports a part of the current test case as skipped. The case goes on, and also counts as passed
/// if it checks anything.
void skip(const std::string& what_and_why);

}  // namespace ingot
