// A bundle as C source, for programs and firmware that carry it inside themselves.
#pragma once

#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

/// Writes `source_path`, which ends in .c, and a header beside it. They define the array `name`,
/// aligned as the bundle needs, in the section .rodata.ingot.NAME, and its size NAME_size. The
/// source refers to no other file, so compiler caches and remote builds treat it rightly.
void embed_bundle(const BundleFile& bundle, const std::string& name,
                  const std::string& source_path);

/// Any bytes as a C string literal, in lines that each end with a line break.
std::string literal_lines(std::string_view bytes);

/// Throws `Error` unless the name is a C identifier.
void check_identifier(const std::string& name);

}  // namespace ingot
