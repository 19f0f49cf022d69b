// Flags to suggest for a model whose inputs lack sizes. They are guesses from names and shapes, and
// only ever reach an error message.
#pragma once

#include "aot/import/source/source.h"

namespace ingot {

std::string quoted_for_shell(const std::string& text);

/// Lines that give each of the `unsized` dimensions a size or a range, and pair up inputs and
/// outputs that look like state, unless the options have done that.
std::string advise_flags(const std::vector<std::string>& unsized,
                         const std::vector<DeclaredInput>& inputs,
                         const std::vector<DeclaredInput>& outputs, const ImportOptions& options);

}  // namespace ingot
