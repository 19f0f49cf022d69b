// Where a call's time goes, launch by launch, and how near each comes to the machine's limits.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "aot/tools/run/run.h"

namespace ingot {

/// Times each launch, and adds "kernels" to a report of `bench`; on a CPU, also "peaks".
void add_profile(nlohmann::ordered_json& report, const BundleFile& file,
                 const BenchOptions& options);
void print_profile(const nlohmann::ordered_json& report);
/// One typical call in the Trace Event Format, which Perfetto and Chrome open.
std::string trace_of(const nlohmann::ordered_json& report);

}  // namespace ingot
