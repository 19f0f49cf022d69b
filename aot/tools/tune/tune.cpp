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
  options.times_launches = true;
  options.choose = [&](const Choice& choice) {
    choices.push_back(choice);
    return std::string();
  };
  lower(model, {target}, options);
  return choices;
}

/// Launches of one problem try different candidates in the same round. Where launches overlap, a
/// candidate also changes the time of the next, so that one keeps its usual form.
std::vector<Round> plan_rounds(const std::vector<Choice>& choices, const TuningTable& known,
                               const CandidateLimits& limits, const Round& blank) {
  std::vector<Round> rounds;
  std::set<std::pair<std::string, std::string>> planned;
  std::map<std::string, int> launches;
  for (const Choice& choice : choices) ++launches[key_of(choice)];
  const int distance = blank.has_timestamps ? 2 : 1;
  for (int number = 1; number <= limits.rounds * distance; ++number) {
    Round round = blank;
    round.variant = fmt::format("{}#{}", round.target, number);
    for (const Choice& choice : choices) {
      const bool is_crowded = !round.trials.empty() && round.trials.back().entry == choice.entry &&
                              choice.step < round.trials.back().step + distance;
      if (is_crowded || (choice.step + number) % distance != 0) continue;
      const std::string key = key_of(choice);
      const auto& [usual, least] = choice.candidates[0];
      for (int i = 1; i < std::min<int64_t>(limits.each, std::ssize(choice.candidates)); ++i) {
        const auto& [name, cost] = choice.candidates[i];
        if (name == usual || cost > most_expected_ratio * least ||
            known.has(round.target, key, name) || !planned.emplace(key, name).second) {
          continue;
        }
        round.trials.push_back({choice.entry, choice.step, key, choice.source + ": " + usual, name,
                                least > 0 ? cost / least : 1, launches[key], choice.terms[i], usual,
                                choice.terms[0]});
        break;
      }
    }
    if (!round.trials.empty()) rounds.push_back(std::move(round));
  }
  return rounds;
}

Program compile_rounds(const Model& model, CompileOptions options, std::vector<Round>& rounds) {
  for (const Round& round : rounds) {
    Target target = *std::ranges::find(options.targets, round.target, &Target::name);
    target.name = round.variant;
    options.targets.push_back(std::move(target));
  }
  Program program = compile(model, options);
  program.metadata[rounds_key] = to_metadata(rounds);
  return program;
}

/// Each target as `compile` makes it without the table, and with it.
Program compile_winners(const Model& model, CompileOptions options, const TuningTable& table) {
  std::vector<Round> rounds;
  for (const Target& target : options.targets) {
    rounds.push_back({.target = target.name,
                      .variant = target.name + "#table",
                      .tolerance = default_tolerance(model, options, target),
                      .is_table = true});
  }
  options.choose = [&](const Choice& choice) {
    const auto round = std::ranges::find(rounds, choice.target, &Round::variant);
    const std::string key = key_of(choice);
    const TunedProblem* problem = round == rounds.end() ? nullptr : table.find(round->target, key);
    std::string winner = problem ? problem->winner() : "";
    if (!winner.empty()) round->trials.push_back({.key = key, .candidate = winner});
    return winner;
  };
  return compile_rounds(model, options, rounds);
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
  std::vector<Round> rounds;
  for (const Target& target : options.targets) {
    const Round blank{.target = target.name,
                      .tolerance = default_tolerance(model, options, target),
                      .has_timestamps = target.gpu.dependent_launch};
    std::ranges::move(plan_rounds(survey(model, target, options), known, limits, blank),
                      std::back_inserter(rounds));
  }
  if (rounds.empty()) return compile_winners(model, options, known);

  std::map<std::tuple<std::string, int, int, std::string>, std::string> candidates;
  for (const Round& round : rounds) {
    for (const Trial& trial : round.trials)
      candidates[{round.variant, trial.entry, trial.step, trial.key}] = trial.candidate;
  }
  CompileOptions trying = options;
  trying.times_launches = true;
  trying.choose = [&](const Choice& choice) {
    return candidates[{choice.target, choice.entry, choice.step, key_of(choice)}];
  };
  return compile_rounds(model, trying, rounds);
}

void tune_here(const Model& model, const CompileOptions& options, const MeasureOptions& measuring,
               CandidateLimits limits) {
  const Stopwatch watch;
  limits.rounds = 3;  // so that little is compiled in vain when the time is up
  MeasureSummary total;
  bool is_complete = false;
  bool is_judged = false;
  MeasureOptions batch = measuring;
  while (!is_complete && batch.seconds >= 0) {
    const TuningTable known = resume_tuning_table(batch.table);
    const BundleFile file = make_bundle(compile_candidates(model, options, known, limits));
    batch.seconds = measuring.seconds - (watch.milliseconds() / 1e3);
    const MeasureSummary summary = measure_candidates(file, batch);
    is_complete = summary.measured == 0;
    is_judged = read_rounds(file)[0].is_table;
    total.measured += summary.measured;
    total.wrong += summary.wrong;
    batch.seconds = measuring.seconds - (watch.milliseconds() / 1e3);
  }
  if (!is_judged) {
    const TuningTable table = resume_tuning_table(measuring.table);
    measure_candidates(make_bundle(compile_winners(model, options, table)), measuring);
  }
  report_measured(total, measuring.table);
  if (!is_complete) fmt::print("the time is up; the same command goes on with what is left\n");
}

}  // namespace ingot
