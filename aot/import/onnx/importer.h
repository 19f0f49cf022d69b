// ONNX models, from the file's bytes to the graph. Weights stay where they lie in the mapped files.
#pragma once

#include <string>
#include <string_view>

#include "aot/import/source/source.h"

namespace ingot::onnx {

/// Protocol buffers have no signature, so this judges by the first field.
bool looks_like_model(std::string_view bytes);

Imported import_model(const MappedFile& file, const ImportOptions& options);

/// The manual's page of supported operators, in Markdown.
std::string operator_table();

}  // namespace ingot::onnx
