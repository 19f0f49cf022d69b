// ingot-run: the commands that need no compiler, for the machine that a bundle is meant for.
#include "aot/cli/tool.h"

int main(int argc, char** argv) {
  return ingot::run_tool(
      "ingot-run", "Runs, checks, times and inspects bundles that Ingot has compiled",
      [](CLI::App& app) {
        ingot::add_bundle_commands(app, nullptr);
        ingot::add_verify_bundle(app);
      },
      argc, argv);
}
