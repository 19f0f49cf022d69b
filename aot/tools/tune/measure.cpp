#include "aot/tools/tune/measure.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>

#include "aot/bundle/notes.h"
#include "aot/io/files.h"
#include "aot/io/progress.h"
#include "aot/session/compare.h"
#include "aot/session/timing.h"
#include "aot/tools/tune/launch_times.h"
#include "aot/tools/tune/timings.h"
#include "aot/tools/tune/trials.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// One variant, ready to be called at each of its entry points.
class Contender {
 public:
  enum class Purpose : uint8_t { checking, timing, profiling };

  Contender(const BundleFile& file, const std::string& variant, const RunOptions& options,
            Purpose purpose)
      : session_(file, session_for(options.session, variant, purpose)) {
    const int given = options.entry.empty() ? 0 : session_.find_entry(options.entry);
    for (int entry = 0; entry < static_cast<int>(file.bundle().entry_count); ++entry) {
      ingot_entry_info info;
      ingot_describe_entry(&file.bundle(), entry, &info);
      RunOptions own = options;
      own.entry = info.name;
      own.device_io = purpose == Purpose::timing;
      if (entry != given) own.inputs.clear();
      calls_.push_back(prepare_call(session_, own, true));
    }
  }

  /// Those of a second call too, which sees the state that the first one left.
  std::vector<Tensor> results() {
    std::vector<Tensor> all;
    for (int turn = 0; turn < 2; ++turn) {
      for (PreparedCall& call : calls_) {
        call.run();
        for (const Tensor& output : call.outputs()) all.push_back(copy_of(output));
      }
    }
    return all;
  }

  /// The milliseconds for a call of each entry point, after one that takes the caches back.
  double turn() {
    for (PreparedCall& call : calls_) call.run();
    std::ranges::fill(session_.profile(), 0);
    const Stopwatch watch;
    for (PreparedCall& call : calls_) call.run();
    return watch.milliseconds();
  }

  /// The nanoseconds of each step of each entry point, in the last turn.
  std::vector<std::vector<double>> step_times(const BundleFile& file) {
    const bool is_profiled = !session_.profile().empty();
    const std::vector<std::byte> state =
        is_profiled ? std::vector<std::byte>{} : session_.save_state();
    std::vector<std::vector<double>> times;
    for (const auto& plan : file.table<ingot_format_plan>(INGOT_TABLE_PLANS, variant().plans)) {
      if (!is_profiled) {
        times.push_back(launch_times(file, plan, state));
        continue;
      }
      const auto own =
          std::span(session_.profile()).subspan(plan.commands.first, plan.commands.count);
      times.emplace_back(own.begin(), own.end());
    }
    return times;
  }

 private:
  static SessionOptions session_for(SessionOptions options, const std::string& variant,
                                    Purpose purpose) {
    options.target = variant;
    options.skip_checksums = true;  // the `BundleFile` has seen to them
    options.poison = purpose == Purpose::checking;
    options.profile = purpose == Purpose::profiling;
    return options;
  }

  static Tensor copy_of(const Tensor& output) {
    TensorBuffer buffer(output.dtype, output.shape);
    std::ranges::copy_n(output.data, output.size() * bytes(output.dtype), buffer.data());
    return buffer.tensor();
  }

  const ingot_format_variant& variant() const { return *session_.model().variant_; }

  Session session_;
  std::deque<PreparedCall> calls_;
};

using Purpose = Contender::Purpose;

Purpose purpose_of(const Round& round) {
  return round.has_timestamps || round.is_table ? Purpose::timing : Purpose::profiling;
}

/// Results that say nothing would let any candidate pass.
std::vector<Tensor> expected_results(const BundleFile& file, const std::string& target,
                                     const RunOptions& options) {
  const std::vector<Tensor> results = Contender(file, target, options, Purpose::checking).results();
  const auto is_telling = [](const Tensor& result) {
    return std::ranges::any_of(result.to_doubles(),
                               [](double x) { return x != 0 && std::isfinite(x); });
  };
  if (std::ranges::none_of(results, is_telling)) {
    fail(
        "these inputs give nothing but zeros or NaNs, which cannot show a candidate to be right\n"
        "  give real ones with --input NAME=FILE");
  }
  return results;
}

/// The cost model's variant of a target. It stays open, since opening a GPU takes longer than a
/// round.
struct Reference {
  Reference(const BundleFile& file, const Round& round, const RunOptions& options)
      : target(round.target),
        timed(file, target, options, purpose_of(round)),
        results(expected_results(file, target, options)) {}

  std::string target;
  Contender timed;
  std::vector<Tensor> results;
};

/// Empty if they agree.
std::string first_difference(const std::vector<Tensor>& results,
                             const std::vector<Tensor>& expected, double tolerance) {
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string problem = compare(results[i], expected[i], tolerance).problem;
    if (!problem.empty()) return "an output " + problem;
  }
  return {};
}

/// Contenders take turns, so that whatever else slows the machine slows both.
void take_turns(double milliseconds, const std::function<void()>& both) {
  constexpr int fewest = 7;
  constexpr int most = 200;
  const Stopwatch watch;
  for (int done = 0; done < fewest || (done < most && watch.milliseconds() < milliseconds); ++done)
    both();
}

double rounded(double ratio) { return std::max(std::round(ratio * 1000), 1.0) / 1000; }

/// What a trial adds to the time of its launch and, where launches overlap, to that of the next.
/// There is no telling if the launches were merged differently.
double added_time(const Round& round, size_t step, std::span<const double> usual,
                  std::span<const double> tried) {
  if (usual.size() != tried.size()) return 0;
  double added = 0;
  for (size_t i = step; i < std::min(step + (round.has_timestamps ? 2 : 1), usual.size()); ++i)
    added += tried[i] - usual[i];
  return added;
}

std::vector<Measurement> time_round(const BundleFile& file, const Round& round,
                                    const RunOptions& options, Contender& plain,
                                    std::optional<TimingsFile>& timings) {
  Contender other(file, round.variant, options, purpose_of(round));
  std::vector<std::vector<double>> ratios(round.trials.size());
  std::vector<std::vector<double>> usual(round.trials.size());
  take_turns(500, [&] {
    plain.turn();
    const auto before = plain.step_times(file);
    other.turn();
    const auto after = other.step_times(file);
    for (size_t i = 0; i < ratios.size(); ++i) {
      const Trial& trial = round.trials[i];
      const auto entry = static_cast<size_t>(trial.entry);
      const auto step = static_cast<size_t>(trial.step);
      if (entry >= before.size() || step >= before[entry].size())
        fail("{}: damaged bundle: a candidate is for no launch", file.name());
      usual[i].push_back(before[entry][step] + 1);
      ratios[i].push_back(1 +
                          (added_time(round, step, before[entry], after[entry]) / usual[i].back()));
    }
  });
  std::vector<Measurement> measurements;
  for (size_t i = 0; i < ratios.size(); ++i) {
    measurements.push_back({.samples = std::ssize(ratios[i]),
                            .ratio = rounded(quantile(ratios[i], 0.5)),
                            .ratio_high = rounded(quantile(ratios[i], 0.75)),
                            .ratio_expected = rounded(round.trials[i].ratio_expected)});
    if (timings) timings->add(round.trials[i], measurements[i].ratio, quantile(usual[i], 0.5));
  }
  if (timings) timings->save();
  return measurements;
}

void judge_winners(const BundleFile& file, const Round& round, const RunOptions& options,
                   TuningTable& table) {
  Reference plain(file, round, options);
  const std::string difference =
      first_difference(Contender(file, round.variant, options, Purpose::checking).results(),
                       plain.results, round.tolerance);
  Contender tuned(file, round.variant, options, Purpose::timing);
  std::vector<double> gains;
  take_turns(1000, [&] {
    const double milliseconds = plain.timed.turn();
    gains.push_back(milliseconds / tuned.turn());
  });
  constexpr double least_gain = 1.005;
  const double gain = quantile(gains, 0.5);
  if (!difference.empty())
    fmt::print(stderr, "warning: with the table's choices together, {}\n", difference);
  const bool is_kept = difference.empty() && gain >= least_gain;
  fmt::print("{}: {:.3f} times as fast as the cost model's choices{}\n", printable(round.target),
             gain, is_kept || round.trials.empty() ? "" : ", so the table will not change them");
  for (const Trial& trial : round.trials) {
    if (!is_kept && table.has(round.target, trial.key, trial.candidate))
      table.targets[round.target][trial.key].candidates[trial.candidate].is_rejected = true;
  }
}

/// The rounds of the targets that run here. Throws `Error` if none does.
std::vector<Round> runnable_rounds(const BundleFile& file, SessionOptions options) {
  std::vector<Round> rounds = read_rounds(file);
  std::map<std::string, std::string> refusals;
  for (const Round& round : rounds) {
    if (!refusals.try_emplace(round.target).second) continue;
    try {
      options.target = round.target;
      const Session session(file, options);
    } catch (const Error& refusal) {
      refusals[round.target] = refusal.what();
      fmt::print(stderr, "passed over {}: {}\n", round.target, refusal.what());
    }
  }
  std::erase_if(rounds, [&](const Round& round) { return !refusals[round.target].empty(); });
  if (rounds.empty() && !refusals.empty()) fail("none of the candidates runs here");
  return rounds;
}

}  // namespace

MeasureSummary measure_candidates(const BundleFile& file, const MeasureOptions& options) {
  const Stopwatch watch;
  const ProgressLine progress;
  const std::vector<Round> rounds = runnable_rounds(file, options.run.session);
  TuningTable table = resume_tuning_table(options.table);
  std::optional<TimingsFile> timings;
  if (!options.timings.empty()) timings.emplace(options.timings, rounds);
  write_file(options.table, table.text());
  std::optional<Reference> reference;
  MeasureSummary summary;
  for (int number = 0; number < std::ssize(rounds); ++number) {
    Round round = rounds[number];
    if (round.is_table) {
      progress.write("");
      judge_winners(file, round, options.run, table);
      write_file(options.table, table.text());
      continue;
    }
    std::erase_if(round.trials,
                  [&](const Trial& t) { return table.has(round.target, t.key, t.candidate); });
    const int count = static_cast<int>(round.trials.size());
    // The first round is always done, so that a short budget still gets somewhere.
    if (count == 0 || (summary.measured > 0 && watch.milliseconds() > options.seconds * 1e3)) {
      summary.left += count;
      continue;
    }
    progress.show("measuring " + printable(round.variant), number, static_cast<int>(rounds.size()));
    if (!reference || reference->target != round.target)
      reference.emplace(file, round, options.run);
    const std::string difference =
        first_difference(Contender(file, round.variant, options.run, Purpose::checking).results(),
                         reference->results, round.tolerance);
    std::vector<Measurement> measurements;
    // Timings serve a fit even where rounding makes a model with seeded weights drift too far.
    if (difference.empty() || timings)
      measurements = time_round(file, round, options.run, reference->timed, timings);
    if (!difference.empty()) {
      measurements.assign(count, {.is_wrong = true});
      progress.write("");
      fmt::print(stderr, "warning: {} is wrong, so none of its {} candidates will be used: {}\n",
                 printable(round.variant), count, difference);
      summary.wrong += count;
    }
    for (int i = 0; i < count; ++i) {
      const Trial& trial = round.trials[i];
      table.merge(
          {{{round.target, {{trial.key, {trial.about, {{trial.candidate, measurements[i]}}}}}}}});
    }
    write_file(options.table, table.text());
    summary.measured += count;
  }
  return summary;
}

void report_measured(const MeasureSummary& summary, const std::string& table) {
  fmt::print("{}: {} candidates added, {} of them wrong\n", table, summary.measured, summary.wrong);
}

void measure_bundle(const MeasureOptions& options) {
  const MeasureSummary summary = measure_candidates(BundleFile(options.run.bundle), options);
  report_measured(summary, options.table);
  if (summary.left > 0)
    fmt::print("{} are left; the same command goes on with them\n", summary.left);
}

}  // namespace ingot
