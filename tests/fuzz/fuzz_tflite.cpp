// A libFuzzer target for the TFLite importer. A FlatBuffer is held together by offsets, so most
// mutations overwrite one small number where it lies.
#include <cstring>

#include "aot/import/tflite/importer.h"
#include "tests/fuzz/harness.h"

using namespace ingot;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  constexpr size_t word = 4;
  if (size < word || random() % 5 == 0)
    return LLVMFuzzerMutate(data, size, random() % 4 == 0 || size == 0 ? capacity : size);
  uint8_t* place = data;
  for (int attempt = 0; attempt < 8; ++attempt) {  // to pass over most weights and names
    place = data + (random() % (size / word) * word);
    if (place[1] == 0 && place[2] == 0) break;
  }
  const auto number = static_cast<int32_t>(fuzz::awkward_number(random));
  const auto real = static_cast<float>(number);
  switch (random() % 6) {
    case 0: place[random() % word] = static_cast<uint8_t>(number); break;
    case 1: std::memcpy(data + (random() % (size / word) * word), &real, word); break;
    default: std::memcpy(place, &number, word);
  }
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view model(reinterpret_cast<const char*>(data), size);
  if (tflite::looks_like_model(model)) fuzz::try_import(tflite::import_model, model);
  return 0;
}
