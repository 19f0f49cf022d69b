// TFLite models, from the file's bytes to the graph. Integer results are those of TFLite's
// reference kernels, bit for bit. Weights stay where they lie in the mapped file.
#pragma once

#include "aot/import/source/source.h"

namespace ingot::tflite {

bool looks_like_model(std::string_view bytes);

Imported import_model(const MappedFile& file, const ImportOptions& options);

}  // namespace ingot::tflite
