#include "aot/tools/explain/scopes.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace ingot::ptx {

Scopes::Scopes(Function& function) : function_(function) { open(); }

void Scopes::open() {
  function_.scope_parents.push_back(open_.empty() ? -1 : current());
  open_.push_back({static_cast<int>(function_.scope_parents.size()) - 1});
}

void Scopes::declare(std::string_view name, const Declaration& declaration) {
  (declaration.count != 0 ? open_.back().families : open_.back().singles)[name] = declaration;
}

const Declaration* Scopes::Scope::declaration_of(std::string_view name) const {
  if (const auto single = singles.find(name); single != singles.end()) return &single->second;
  // A family's own name may end in a digit, so try each place where the number could begin.
  for (size_t start = name.find_last_not_of("0123456789") + 1; start < name.size(); ++start) {
    const auto family = families.find(name.substr(0, start));
    if (family == families.end()) continue;
    int64_t number = INT64_MAX;
    std::from_chars(name.data() + start, name.data() + name.size(), number);
    if (number < family->second.count) return &family->second;
  }
  return nullptr;
}

Element Scopes::use(Scope& scope, const std::string& name, const Declaration& declaration) {
  const auto [found, is_new] = scope.numbers.emplace(name, function_.registers.size());
  if (is_new) {
    function_.registers.push_back({name, declaration.bits, scope.number, declaration.role});
  }
  return {name, found->second};
}

std::vector<Element> Scopes::find(std::string_view word) {
  const std::string name(word.substr(0, word.find('.')));
  const std::string_view suffix = word.substr(name.size());
  for (auto scope = open_.rbegin(); scope != open_.rend(); ++scope) {
    const Declaration* declaration = scope->declaration_of(name);
    if (declaration == nullptr) continue;
    if (declaration->lanes == 1) {
      const int number = use(*scope, name, *declaration).register_number;
      return {{std::string(word), number, !suffix.empty()}};
    }
    constexpr std::array coordinates{".x", ".y", ".z", ".w"};
    constexpr std::array colours{".r", ".g", ".b", ".a"};
    std::vector<Element> lanes;
    for (int lane = 0; lane < declaration->lanes; ++lane) {
      if (suffix.empty() || suffix == coordinates.at(lane) || suffix == colours.at(lane)) {
        lanes.push_back(use(*scope, name + coordinates.at(lane), *declaration));
      }
    }
    return lanes;
  }
  return {};
}

bool is_special_register(std::string_view word) {
  constexpr std::array stems{
      "%tid",     "%ntid",          "%laneid",      "%warpid",       "%nwarpid",  "%ctaid",
      "%nctaid",  "%smid",          "%nsmid",       "%gridid",       "%cluster",  "%ncluster",
      "%pm",      "%clock",         "%globaltimer", "%envreg",       "%lanemask", "%is_explicit",
      "%current", "%reserved_smem", "%total_smem",  "%dynamic_smem", "%aggr_smem"};
  return std::ranges::any_of(stems, [&](const char* stem) { return word.starts_with(stem); });
}

}  // namespace ingot::ptx
