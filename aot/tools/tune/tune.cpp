#include "aot/tools/tune/tune.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "aot/bundle/writer.h"
#include "aot/io/progress.h"
#include "aot/session/timing.h"
#include "aot/tools/tune/trials.h"
#include "aot/tools/verify/verify.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// The cost model is not wrong by more than this often enough to repay the time.
constexpr double most_expected_ratio = 3;

std::string key_of(const Choice& choice) {
  return fmt::format("{:016x}", XXH3_64bits(choice.problem.data(), choice.problem.size()));
}

std::vector<Choice> survey(const Model& model, const Target& target, PassOptions options) {
  if (target.cpu.microcontroller)
    fail("{} cannot be tuned: ingot-run needs an operating system", target.name);
  std::vector<Choice> choices;
  options.dump = nullptr;
  options.separate_launches = true;
  options.choose = [&](const Choice& choice) {
    choices.push_back(choice);
    return std::string();
  };
  lower(model, {target}, options);
  return choices;
}

/// Launches of one problem try different candidates in the same round.
std::vector<Round> plan_rounds(const std::vector<Choice>& choices, const TuningTable& known,
                               const CandidateLimits& limits, double tolerance) {
  std::vector<Round> rounds;
  std::set<std::pair<std::string, std::string>> planned;
  std::map<std::string, int> launches;
  for (const Choice& choice : choices) ++launches[key_of(choice)];
  for (int number = 1; number <= limits.rounds && !choices.empty(); ++number) {
    const std::string& target = choices[0].target;
    Round round{target, fmt::format("{}#{}", target, number), tolerance};
    for (const Choice& choice : choices) {
      const std::string key = key_of(choice);
      const auto& [usual, least] = choice.candidates[0];
      for (int i = 1; i < std::min<int64_t>(limits.each, std::ssize(choice.candidates)); ++i) {
        const auto& [name, cost] = choice.candidates[i];
        if (name == usual || cost > most_expected_ratio * least || known.has(target, key, name) ||
            !planned.emplace(key, name).second) {
          continue;
        }
        round.trials.push_back({choice.entry, choice.step, key, choice.source + ": " + usual, name,
                                least > 0 ? cost / least : 1, launches[key], choice.terms[i], usual,
                                choice.terms[0]});
        break;
      }
    }
    if (round.trials.empty()) break;
    rounds.push_back(std::move(round));
  }
  return rounds;
}

}  // namespace

std::string TableUse::report() const {
  std::string text;
  for (const auto& [target, entries] : applies) {
    const auto idle =
        std::ranges::count_if(entries, [](const auto& entry) { return !entry.second; });
    if (idle == 0) continue;
    text += fmt::format(
        "note: {} of the tuning table's {} entries for {} no longer apply, or are for another "
        "model\n",
        idle, entries.size(), printable(target));
  }
  return text;
}

void follow_table(TuningTable table, CompileOptions& options, TableUse* use) {
  for (const Target& target : options.targets) {
    if (use == nullptr || !table.targets.contains(target.name)) continue;
    for (const auto& [key, problem] : table.targets.at(target.name))
      use->applies[target.name][key] = false;
  }
  options.choose = [table = std::move(table), use](const Choice& choice) {
    const std::string key = key_of(choice);
    const TunedProblem* problem = table.find(choice.target, key);
    if (problem == nullptr) return std::string();
    std::string winner = problem->winner();
    const bool is_offered =
        std::ranges::count(choice.candidates, winner, &std::pair<std::string, double>::first) > 0;
    if (use != nullptr && (winner.empty() || is_offered)) use->applies[choice.target][key] = true;
    return winner;
  };
}

Program compile_candidates(const Model& model, const CompileOptions& options,
                           const TuningTable& known, const CandidateLimits& limits) {
  if (options.devices > 1) fail("tune for one device; the table then serves shards of that size");
  CompileOptions trying = options;
  trying.separate_launches = true;
  std::vector<Round> rounds;
  std::map<std::tuple<std::string, int, int>, std::string> candidates;
  for (Target target : options.targets) {
    for (Round& round : plan_rounds(survey(model, target, options), known, limits,
                                    default_tolerance(model, options, target))) {
      target.name = round.variant;
      trying.targets.push_back(target);
      for (const Trial& trial : round.trials)
        candidates[{round.variant, trial.entry, trial.step}] = trial.candidate;
      rounds.push_back(std::move(round));
    }
  }
  trying.choose = [&](const Choice& choice) {
    return candidates[{choice.target, choice.entry, choice.step}];
  };
  Program program = compile(model, trying);
  program.metadata[rounds_key] = to_metadata(rounds);
  return program;
}

void tune_here(const Model& model, const CompileOptions& options, const MeasureOptions& measuring,
               CandidateLimits limits) {
  const Stopwatch watch;
  limits.rounds = 3;  // so that little is compiled in vain when the time is up
  MeasureSummary total;
  bool is_complete = false;
  for (MeasureOptions batch = measuring; !is_complete && batch.seconds >= 0;
       batch.seconds = measuring.seconds - (watch.milliseconds() / 1e3)) {
    const TuningTable known = resume_tuning_table(batch.table);
    const BundleFile file = make_bundle(compile_candidates(model, options, known, limits));
    batch.seconds = measuring.seconds - (watch.milliseconds() / 1e3);
    const MeasureSummary summary = measure_candidates(file, batch);
    is_complete = summary.measured == 0;
    total.measured += summary.measured;
    total.wrong += summary.wrong;
  }
  report_measured(total, measuring.table);
  if (!is_complete) fmt::print("the time is up; the same command goes on with what is left\n");

  CompileOptions plain = options;
  plain.choose = nullptr;
  CompileOptions tuned = options;
  const TuningTable table = resume_tuning_table(measuring.table);
  follow_table(table, tuned);
  const BundleFile before = make_bundle(compile(model, plain));
  const BundleFile after = make_bundle(compile(model, tuned));
  ProgressLine().write("");
  for (const Target& target : options.targets) {
    if (!table.targets.contains(target.name)) continue;
    const double share = time_against(after, before, target.name,
                                      default_tolerance(model, options, target), measuring.run);
    fmt::print("{}: {:.3f} times as fast as the cost model's choices\n", target.name, 1 / share);
  }
}

}  // namespace ingot
