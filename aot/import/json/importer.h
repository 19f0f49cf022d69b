// Graphs written by hand in JSON, as docs/json-graphs.md describes them. Every error in the file is
// given with its line and column.
#pragma once

#include "aot/import/source/source.h"

namespace ingot::json {

bool looks_like_model(std::string_view bytes);

/// The hash is that of the file's tokens, so neither layout nor encoding changes the bundle.
Imported import_model(const MappedFile& file, const ImportOptions& options);

}  // namespace ingot::json
