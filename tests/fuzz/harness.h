// What the importers' libFuzzer targets share.
#pragma once

#include <cstdint>
#include <random>
#include <string_view>

#include "aot/import/source/source.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace ingot::fuzz {

using Importer = Imported (*)(const MappedFile&, const ImportOptions&);

/// The importer must give a sound graph, throw `Error`, or run out of memory: anything else ends
/// the process. The model's folder holds one other file, named "weights".
void try_import(Importer importer, std::string_view model, std::string_view weights = {});

/// Numbers at the edges of types and limits, which flipping bytes rarely finds.
int64_t awkward_number(std::minstd_rand& random);

/// Writes a mutant over the original if it fits, and gives the size of whichever is left.
size_t replace(uint8_t* data, size_t size, size_t capacity, std::string_view mutant);

}  // namespace ingot::fuzz
