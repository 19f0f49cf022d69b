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

  /// In the last turn.
  double nanoseconds(const BundleFile& file, const Trial& trial) {
    const auto plans = file.table<ingot_format_plan>(INGOT_TABLE_PLANS, variant().plans);
    const auto step = static_cast<uint32_t>(trial.step);
    if (static_cast<size_t>(trial.entry) >= plans.size() ||
        step >= plans[trial.entry].commands.count)
      fail("{}: damaged bundle: a candidate is for no launch", file.name());
    return static_cast<double>(session_.profile()[plans[trial.entry].commands.first + step]);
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
  Reference(const BundleFile& file, const std::string& name, const RunOptions& options)
      : target(name),
        timed(file, name, options, Purpose::profiling),
        results(expected_results(file, name, options)) {}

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

std::vector<Measurement> time_round(const BundleFile& file, const Round& round,
                                    const RunOptions& options, Contender& plain,
                                    std::optional<TimingsFile>& timings) {
  Contender other(file, round.variant, options, Purpose::profiling);
  std::vector<std::vector<double>> ratios(round.trials.size());
  std::vector<std::vector<double>> usual(round.trials.size());
  take_turns(500, [&] {
    plain.turn();
    other.turn();
    for (size_t i = 0; i < ratios.size(); ++i) {
      const Trial& trial = round.trials[i];
      usual[i].push_back(plain.nanoseconds(file, trial) + 1);
      ratios[i].push_back((other.nanoseconds(file, trial) + 1) / usual[i].back());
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
      reference.emplace(file, round.target, options.run);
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

double time_against(const BundleFile& tuned, const BundleFile& plain, const std::string& target,
                    double tolerance, const RunOptions& options) {
  const std::string difference =
      first_difference(Contender(tuned, target, options, Purpose::checking).results(),
                       expected_results(plain, target, options), tolerance);
  if (!difference.empty()) fail("with the table's choices for {}, {}", target, difference);
  Contender before(plain, target, options, Purpose::timing);
  Contender after(tuned, target, options, Purpose::timing);
  std::vector<double> ratios;
  take_turns(1000, [&] {
    const double milliseconds = before.turn();
    ratios.push_back(after.turn() / milliseconds);
  });
  return quantile(ratios, 0.5);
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
