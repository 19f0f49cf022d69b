#include <getopt.h>

#include <array>
#include <cstdio>
#include <sstream>

#include "aot/compile/compile.h"
#include "aot/compile/target_profile.h"
#include "ir/error.h"
#include "tests/random/check.h"

namespace ingot::testing {
namespace {

constexpr int exit_skipped = 77;
constexpr const char* usage = R"(Runs seeded random graphs on one target against the evaluator.
  --target T            as for `ingot compile`; default cpu
  --every-target        only compile, for each built-in target: f32, f16 and quantized in turn
  --device N|NAME       as for `ingot run`
  --seed N --count N    seeds N, N + 1, ...; default 0 and 100
  --half                f16 in every graph, for tensor cores
  --bf16                f32 graphs at precision bf16
  --int8                f32 graphs at precision int8; best with --narrow
  --narrow              only quantized layers and narrow weights
  --sizes               several lengths, their products, and sizes that the data decides
  --blocks              one block of a network in each graph, such as attention
  --ill-conditioned     masks, zeros, outliers, NaNs, infinities and large flat images
  --prefer NAME         rank only the configurations whose name starts so, where there are any
  --small-memory        plan memory as for a microcontroller; after --target
  --tiny                the four fixed graphs instead
  --configurations N    besides the generic and the best one, force N others; default 2
  --rank N              force only the N-th best configuration; -1 is the generic generator
  --steps 0,2,...       keep only these steps of the graph
  --compile             only compile
  --assemble            give the PTX to ptxas, and run nothing
  --no-shrink           print a failing graph as it is
  --dump                print what each pass made
)";

struct Options {
  Setup setup;
  uint64_t seed = 0;
  int count = 100;
  bool half = false;
  bool bf16 = false;
  bool int8 = false;
  bool narrow = false;
  bool sizes = false;
  bool blocks = false;
  bool ill_conditioned = false;
  bool every_target = false;
  bool tiny = false;
  int configurations = 2;
  std::optional<int> rank;
  std::optional<std::vector<int>> steps;
  bool shrink = true;
};

std::vector<int> parse_list(const std::string& text) {
  std::vector<int> numbers;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) numbers.push_back(std::stoi(item));
  return numbers;
}

Options parse_options(int count, char** arguments) {
  static constexpr std::array<option, 24> known{
      {{"target", required_argument, nullptr, 't'},
       {"device", required_argument, nullptr, 'd'},
       {"seed", required_argument, nullptr, 's'},
       {"count", required_argument, nullptr, 'n'},
       {"half", no_argument, nullptr, 'f'},
       {"bf16", no_argument, nullptr, 'b'},
       {"int8", no_argument, nullptr, '8'},
       {"narrow", no_argument, nullptr, 'w'},
       {"sizes", no_argument, nullptr, 'z'},
       {"help", no_argument, nullptr, 'h'},
       {"blocks", no_argument, nullptr, 'l'},
       {"ill-conditioned", no_argument, nullptr, 'i'},
       {"every-target", no_argument, nullptr, 'v'},
       {"compile", no_argument, nullptr, 'o'},
       {"prefer", required_argument, nullptr, 'e'},
       {"small-memory", no_argument, nullptr, 'm'},
       {"tiny", no_argument, nullptr, 'y'},
       {"configurations", required_argument, nullptr, 'c'},
       {"rank", required_argument, nullptr, 'r'},
       {"steps", required_argument, nullptr, 'p'},
       {"assemble", no_argument, nullptr, 'a'},
       {"no-shrink", no_argument, nullptr, 'k'},
       {"dump", no_argument, nullptr, 'u'}}};
  Options options{.setup = {.target = resolve_target("cpu")}};
  while (true) {
    switch (getopt_long(count, arguments, "", known.data(), nullptr)) {
      case 't': options.setup.target = resolve_target(optarg); break;
      case 'd': options.setup.device = optarg; break;
      case 's': options.seed = std::stoull(optarg); break;
      case 'n': options.count = std::stoi(optarg); break;
      case 'f': options.half = true; break;
      case '8': options.int8 = true; break;
      case 'b': options.bf16 = true; break;
      case 'w': options.narrow = true; break;
      case 'z': options.sizes = true; break;
      case 'l': options.blocks = true; break;
      case 'e': options.setup.preferred = optarg; break;
      case 'm': options.setup.target.cpu.microcontroller = true; break;
      case 'y': options.tiny = true; break;
      case 'c': options.configurations = std::stoi(optarg); break;
      case 'r': options.rank = std::stoi(optarg); break;
      case 'p': options.steps = parse_list(optarg); break;
      case 'a': options.setup.action = Action::assemble; break;
      case 'o': options.setup.action = Action::compile; break;
      case 'i': options.ill_conditioned = true; break;
      case 'v': options.every_target = true; break;
      case 'k': options.shrink = false; break;
      case 'u': options.setup.dump = true; break;
      case -1: return options;
      default: fail("{}", usage);
    }
  }
}

/// Successive seeds force successive configurations, so that a short run still reaches them all.
std::vector<int> ranks_for(uint64_t seed, const Options& options) {
  if (options.rank) return {*options.rank};
  std::vector<int> ranks{generic_rank, 0};
  const int first = 1 + (static_cast<int>(seed % 1000) * options.configurations);
  for (int k = 0; k < options.configurations; ++k) ranks.push_back(first + k);
  return ranks;
}

/// Leaves out each step without which the graph still fails.
void shrink(Recipe& recipe, Failure& failure, const Setup& setup) {
  for (auto position = std::ssize(recipe.steps) - 1; position >= 0; --position) {
    Recipe smaller = recipe;
    smaller.steps.erase(smaller.steps.begin() + position);
    if (auto still = check(random_case(smaller), {failure.rank}, setup)) {
      recipe = smaller;
      failure = *still;
    }
  }
}

/// The name comes first, so that it is on the screen if the process dies.
std::optional<Failure> attempt(const Case& subject, uint64_t seed, const Options& options) {
  fmt::print("{}: ", subject.name);
  std::fflush(stdout);
  std::optional<Failure> failure = check(subject, ranks_for(seed, options), options.setup);
  fmt::print("{}\n", failure ? "FAILED: " + failure->message : "ok");
  std::fflush(stdout);
  return failure;
}

void report(const Case& subject, const Failure& failure, const std::string& selection,
            const Options& options) {
  fmt::print("{}{}{}\nrepeat with --target {}{}{}{} {} --rank {}\n\n",
             to_string(subject.model.entries[0].graph),
             subject.precision == Precision::f16 ? "at precision f16: " : "", failure.message,
             options.setup.target.name, options.setup.action == Action::compile ? " --compile" : "",
             options.setup.target.cpu.microcontroller ? " --small-memory" : "",
             options.setup.preferred.empty() ? "" : " --prefer " + options.setup.preferred,
             selection, failure.rank);
}

bool passes_seed(uint64_t seed, const Options& options) {
  Recipe recipe = random_recipe(seed);
  recipe.half = options.half;
  recipe.bf16 = options.bf16;
  recipe.int8 = options.int8;
  recipe.narrow = options.narrow;
  recipe.sizes = options.sizes;
  recipe.block = options.blocks;
  recipe.ill_conditioned = options.ill_conditioned;
  if (options.blocks || options.ill_conditioned) recipe.steps.clear();
  if (options.steps) recipe.steps = *options.steps;
  std::optional<Failure> failure = attempt(random_case(recipe), seed, options);
  if (!failure) return true;
  if (options.shrink && !options.steps) shrink(recipe, *failure, options.setup);
  std::string steps;
  for (const int step : recipe.steps) steps += fmt::format("{}{}", steps.empty() ? "" : ",", step);
  report(random_case(recipe), *failure,
         fmt::format("--seed {} --count 1 --steps={}{}{}{}{}{}{}{}", seed, steps,
                     options.half ? " --half" : "", options.bf16 ? " --bf16" : "",
                     options.int8 ? " --int8" : "", options.narrow ? " --narrow" : "",
                     options.sizes ? " --sizes" : "", options.blocks ? " --blocks" : "",
                     options.ill_conditioned ? " --ill-conditioned" : ""),
         options);
  return false;
}

bool passes_tiny(const Case& subject, const Options& options) {
  const std::optional<Failure> failure = attempt(subject, 0, options);
  if (failure) report(subject, *failure, "--tiny", options);
  return !failure;
}

/// Each target has seeds of its own, and any three in a row hold every kind of number.
int compile_for_every_target(Options options) {
  options.setup.action = Action::compile;
  uint64_t seed = options.seed;
  int failed = 0;
  for (const Target& target : known_targets()) {
    options.setup.target = target;
    for (int k = 0; k < options.count; ++k, ++seed) {
      options.half = seed % 3 == 1;
      options.narrow = seed % 3 == 2;
      fmt::print("{}, ", target.name);
      failed += !passes_seed(seed, options);
    }
  }
  fmt::print("{} of {} graphs fail to compile\n", failed, seed - options.seed);
  return failed == 0 ? 0 : 1;
}

int run_suite(const Options& options) {
  if (options.every_target) return compile_for_every_target(options);
  if (const auto missing = missing_for(options.setup)) {
    fmt::print("skipped: this machine has no {}\n", *missing);
    return exit_skipped;
  }
  const std::vector<Case> tiny = options.tiny ? tiny_cases() : std::vector<Case>();
  const int count = options.tiny ? static_cast<int>(tiny.size()) : options.count;
  int passed = 0;
  for (int k = 0; k < count; ++k) {
    passed += options.tiny ? passes_tiny(tiny[k], options) : passes_seed(options.seed + k, options);
  }
  fmt::print("{} of {} graphs pass on {}\n", passed, count, options.setup.target.name);
  return passed == count ? 0 : 1;
}

}  // namespace
}  // namespace ingot::testing

int main(int count, char** arguments) {
  try {
    return ingot::testing::run_suite(ingot::testing::parse_options(count, arguments));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
