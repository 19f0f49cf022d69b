#include "aot/compile.h"

#include "aot/profile.h"
#include "emitters/emit.h"
#include "emitters/host.h"

namespace ingot {

Program compile(Model model, const CompileOptions& options) {
  const auto report = [&](const std::string& stage, int done, int total) {
    if (options.progress) options.progress(stage, done, total);
  };
  report("scheduling", 0, 1);
  Program program = lower(std::move(model), options.targets, options);
  for (Variant& variant : program.variants) {
    const std::string stage = "kernels for " + variant.target.name;
    const int total = static_cast<int>(variant.kernels.size());
    variant.code =
        emit(variant.kernels, variant.target, [&](int done) { report(stage, done, total); });
  }
  return program;
}

Target resolve_target(const std::string& name) {
  if (is_profile_path(name)) return read_profile(name);
  return name == "cpu" ? host_target() : find_target(name);
}

}  // namespace ingot
