#include "tests/fuzz/harness.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <new>

#include "aot/import/state.h"
#include "ir/error.h"

// A model may ask for more memory than there is, which `ingot` reports as an error. These make a
// large allocation fail in the same way, where AddressSanitizer would stop the process.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "allocator_may_return_null=1:max_allocation_size_mb=32:alloc_dealloc_mismatch=0";
}

void* operator new(size_t size) {
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace ingot::fuzz {
namespace {

namespace fs = std::filesystem;

struct Folder {
  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / fmt::format("ingot-fuzz-{}", getpid());
};

}  // namespace

void try_import(Importer importer, std::string_view model, std::string_view weights) {
  static const Folder folder;
  // An exact copy, so that reading past either end is noticed.
  const auto bytes = std::make_shared<const std::vector<char>>(model.begin(), model.end());
  ImportOptions options;
  if (model.find("varying") != std::string_view::npos) options.dims["varying"] = {1, 9};
  if (!weights.empty()) std::ofstream(folder.path / "weights") << weights;
  try {
    Imported imported =
        importer({folder.path / "model", {bytes->data(), bytes->size()}, bytes}, options);
    add_states(imported.model, {});
    for (const Entry& entry : imported.model.entries) verify(entry.graph);
  } catch (const Error&) {           // NOLINT(bugprone-empty-catch)
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  if (!weights.empty()) fs::remove(folder.path / "weights");
}

int64_t awkward_number(std::minstd_rand& random) {
  if (random() % 2 == 0) return static_cast<int64_t>(random() % 12) - 3;
  constexpr std::array powers{4, 7, 8, 16, 20, 31, 31, 32, 36, 40, 62, 63, 63};
  const uint64_t near = (uint64_t{1} << powers[random() % powers.size()]) + (random() % 3) - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -near : near);
}

size_t replace(uint8_t* data, size_t size, size_t capacity, std::string_view mutant) {
  if (mutant.size() > capacity) return size;
  mutant.copy(reinterpret_cast<char*>(data), capacity);
  return mutant.size();
}

}  // namespace ingot::fuzz
