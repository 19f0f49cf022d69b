// One CPU variant as an ordinary object file and a typed C header, for programs that have no loader
// or may not map executable memory. The object holds the kernels and the weights, and the header
// holds the plan, as calls. Every name begins with `name`, so several models link together.
#pragma once

#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

/// Writes `object_path`, which ends in .o, and the header beside it. `target` may be empty if the
/// bundle has one CPU variant.
void write_object(const BundleFile& bundle, const std::string& target, const std::string& name,
                  const std::string& object_path);

/// The header, which is C99 and C++. It declares NAME_kernel_K and NAME_data_SLOT.
std::string typed_header(const BundleFile& bundle, const ingot_format_variant& variant,
                         const std::string& name);

}  // namespace ingot
