#include "aot/compile/compile.h"

#include "emitters/emit.h"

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

}  // namespace ingot
