// A libFuzzer target for JSON graphs. What follows a form feed is the .npy or safetensors file
// "weights". Most mutations replace one number, string or list, so that the text still parses.
#include <algorithm>
#include <cctype>
#include <vector>

#include "aot/import/json/importer.h"
#include "tests/fuzz/harness.h"

namespace ingot::fuzz {
namespace {

struct Span {
  size_t start;
  size_t size;
};

/// Every number, even within a string; every string that is no key; every array and object.
std::vector<Span> find_values(std::string_view text) {
  std::vector<Span> values;
  std::vector<size_t> open;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool in_string = !open.empty() && text[open.back()] == '"';
    if (std::isdigit(static_cast<unsigned char>(text[i])) != 0) {
      const size_t end = std::min(text.find_first_not_of("0123456789.", i), text.size());
      values.push_back({i, end - i});
      i = end - 1;
    } else if (in_string ? text[i] == '"' : !open.empty() && (text[i] == ']' || text[i] == '}')) {
      if (!text.substr(i + 1).starts_with(':'))
        values.push_back({open.back(), i + 1 - open.back()});
      open.pop_back();
    } else if (!in_string && (text[i] == '"' || text[i] == '[' || text[i] == '{')) {
      open.push_back(i);
    }
  }
  return values;
}

void mutate(std::string& text, const std::vector<Span>& values, std::minstd_rand& random) {
  const auto [start, size] = values[random() % values.size()];
  const Span other = values[random() % values.size()];
  const bool is_number = std::isdigit(static_cast<unsigned char>(text[start])) != 0;
  switch (random() % (is_number ? 10 : 4)) {
    case 0: text.erase(start, text[start + size] == ',' ? size + 1 : size); break;
    case 1: text.insert(start, text.substr(start, size) + ","); break;
    case 2: text.replace(start, size, text.substr(other.start, other.size)); break;
    default: text.replace(start, size, std::to_string(awkward_number(random)));
  }
}

}  // namespace
}  // namespace ingot::fuzz

using namespace ingot;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(reinterpret_cast<const char*>(data), size);
  const auto values = fuzz::find_values(text);
  if (values.empty() || random() % 3 == 0) return LLVMFuzzerMutate(data, size, capacity);
  fuzz::mutate(text, values, random);
  return fuzz::replace(data, size, capacity, text);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const size_t end = text.find('\f');
  fuzz::try_import(json::import_model, text.substr(0, end),
                   end == std::string_view::npos ? "" : text.substr(end + 1));
  return 0;
}
