#include "aot/tools/tune/trials.h"

#include <nlohmann/json.hpp>

#include "ir/error.h"

namespace ingot {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Trial, entry, step, key, about, candidate,
                                                ratio_expected, launches, terms, usual, usual_terms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Round, target, variant, tolerance, trials,
                                                has_timestamps, is_table)

std::string to_metadata(const std::vector<Round>& rounds) {
  return nlohmann::json(rounds).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::vector<Round> read_rounds(const BundleFile& file) {
  ingot_metadata_info info;
  const ingot_bundle* bundle = &file.bundle();
  if (ingot_describe_metadata(bundle, ingot_find_metadata(bundle, rounds_key), &info))
    fail("{}: this bundle has no candidates; `ingot tune` writes one that has", file.name());
  try {
    return nlohmann::json::parse(info.value);
  } catch (const nlohmann::json::exception&) {
    fail("{}: damaged bundle: bad list of candidates", file.name());
  }
}

}  // namespace ingot
