#include "passes/plan/launcher.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "ir/error.h"
#include "passes/fuse/siblings.h"
#include "passes/graph/sensitivity.h"
#include "passes/memory/chains.h"
#include "passes/plan/timestamps.h"
#include "passes/schedule/choose.h"
#include "passes/schedule/writer/work.h"

namespace ingot {

void Launcher::begin_entry(const Graph& graph) {
  steps().clear();
  if (rules_.winograd) tolerant_ = find_tolerant_contractions(graph);
}

Pipelines Launcher::find_pipelines(const Graph& graph, const Assignment& assignment,
                                   int64_t most_whole_bytes) const {
  const Target& target = variant_.target;
  if (!rules_.row_pipelines) return {};
  std::vector<int> feeders = find_feeders(assignment, buffers_);
  for (int& feeder : feeders) {
    if (feeder >= 0 && rules_.saves_memory &&
        assignment.tasks[feeder].destination.layout.byte_size() <= most_whole_bytes)
      feeder = -1;
  }
  Pipelines found;
  for (int last = static_cast<int>(feeders.size()); last-- > 0;) {
    if (found.streamed.contains(assignment.tasks[last].destination.buffer)) continue;
    std::vector<int> chain;
    for (int i = last; i >= 0 && chain.size() < cpu::most_stages; i = feeders[i])
      chain.insert(chain.begin(), i);
    const auto problems_of = [&](size_t count) {
      std::vector<Problem> problems;
      for (const int i : std::span(chain).last(count)) {
        const Task& task = assignment.tasks[i];
        problems.push_back(
            {target, graph, assignment.placements, task.group, task.destination, always_});
      }
      return problems;
    };
    cpu::RowPipeline stages =
        cpu::plan_row_pipeline(problems_of(chain.size()), std::bind_front(&Launcher::by_cost, this),
                               rules_.saves_memory || options_.all_row_pipelines);
    if (stages.empty()) continue;
    for (const cpu::Stage& stage : stages) {
      if (stage.slice->input) found.streamed.insert(stage.slice->input->placement.buffer);
    }
    found.by_last_task.emplace(last, Pipeline{problems_of(stages.size()), std::move(stages)});
  }
  return found;
}

void Launcher::add(const Graph& graph, const std::vector<Placement>& placements, const Task& task,
                   const Predicate& predicate) {
  const Problem problem{variant_.target,  graph,    placements, task.group,
                        task.destination, predicate};
  DraftLaunch alone = draft(problem, task);
  if (!rules_.merges_launches) return append(std::move(alone));

  DraftLaunch part = alone.kernel.shared_bytes == 0
                         ? alone
                         : draft(problem, task, std::not_fn(&Candidate::uses_shared_memory));
  const bool may_merge = is_worth_merging(part, alone);
  if (!may_merge || !can_merge(waiting_, part, variant_.target.gpu)) launch_waiting();
  if (!may_merge) return append(std::move(alone));
  if (waiting_.empty()) first_alone_ = std::move(alone);
  waiting_.push_back(std::move(part));
}

int Launcher::add_first(const Graph& graph, const std::vector<Placement>& placements,
                        std::span<const Task> tasks, const Predicate& predicate) {
  constexpr size_t most_siblings = 4;
  std::vector<Problem> siblings;
  for (const Task& task : tasks) {
    const Problem problem{variant_.target,  graph,    placements, task.group,
                          task.destination, predicate};
    const auto is_sibling = [&](const Problem& earlier) {
      return are_siblings(graph, earlier.group, task.group);
    };
    if (!rules_.merges_siblings || siblings.size() == most_siblings ||
        task.kind != Task::Kind::kernel || problem.is_serial() ||
        !std::ranges::all_of(siblings, is_sibling))
      break;
    siblings.push_back(problem);
  }
  if (siblings.size() > 1 && add_side_by_side(siblings, tasks))
    return static_cast<int>(siblings.size());
  add(graph, placements, tasks[0], predicate);
  return 1;
}

/// Each is planned for a share of the compute units in proportion to its work. The largest chooses
/// the size of a block.
bool Launcher::add_side_by_side(std::span<const Problem> problems, std::span<const Task> tasks) {
  std::vector<double> work;
  for (const Problem& problem : problems) {
    const Launch launch = describe_work(problem);
    work.push_back(1.0 +
                   static_cast<double>(problem.contraction() ? launch.flops : launch.bytes_moved));
  }
  std::vector<size_t> order(problems.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-work[i], i); });
  const double total = std::accumulate(work.begin(), work.end(), 0.0);
  std::vector<Target> shares(problems.size(), variant_.target);
  std::vector<Problem> shared;
  std::vector<std::set<int64_t>> blocks;  // the sizes that each can have
  int64_t best_block = 0;
  for (const size_t i : order) {
    int& units = shares[i].gpu.compute_units;
    units = std::max(1, static_cast<int>(std::lround(units * work[i] / total)));
    const Problem& whole = problems[i];
    shared.push_back({shares[i], whole.graph, whole.placements, whole.group, whole.destination,
                      whole.predicate});
    blocks.emplace_back();
    for (const Candidate& candidate : candidates(shared.back(), shared.back())) {
      if (best_block == 0) best_block = candidate.threads;
      blocks.back().insert(candidate.threads);
    }
  }
  // Whether they share a launch must not depend on a tuner's choices, or it could not compare them.
  const auto all_can_have = [&](int64_t threads) {
    return std::ranges::all_of(blocks, [&](const auto& sizes) { return sizes.contains(threads); });
  };
  if (!all_can_have(best_block)) return false;
  std::vector<DraftLaunch> parts;
  const auto has_common_block = [&](const Candidate& candidate) {
    return parts.empty() ? all_can_have(candidate.threads)
                         : candidate.threads == parts[0].kernel.block[0];
  };
  for (const Problem& problem : shared) {
    DraftLaunch part = draft(problem, tasks[order[parts.size()]], has_common_block);
    if (!can_merge(parts, part, problem.target.gpu)) return false;
    parts.push_back(std::move(part));
  }
  append(merge(parts));
  return true;
}

DraftLaunch Launcher::draft(const Problem& problem, const Task& task, const Suits& suits) {
  const bool is_halo = task.kind == Task::Kind::halo;
  const Candidate chosen = is_halo ? halo_candidate() : choose(problem, suits);
  KernelWriter writer(problem, buffers_);
  chosen.write(writer);
  Launch launch = is_halo ? Launch{.sources = {problem.root().source}} : describe_work(problem);
  DraftStep step{std::move(launch), writer.arguments(), task.fills};
  return {writer.b.finish(), chosen.name, std::move(step), chosen.cost};
}

void Launcher::add(const Pipeline& pipeline) {
  KernelWriter writer(pipeline.problems.back(), buffers_);
  cpu::write_row_pipeline(writer, pipeline.stages, buffers_);
  std::string name = "rows";
  for (const cpu::Stage& stage : pipeline.stages) name += "_" + stage.generator.name;
  Launch launch = describe_work(pipeline.problems);
  launch.kernel = add_kernel(writer.b.finish(), name);
  steps().push_back({std::move(launch), writer.arguments(), true});
}

std::vector<DraftStep>& Launcher::steps() {
  launch_waiting();
  return steps_;
}

void Launcher::launch_waiting() {
  if (!waiting_.empty()) append(waiting_.size() == 1 ? std::move(first_alone_) : merge(waiting_));
  waiting_.clear();
}

void Launcher::append(DraftLaunch launch) {
  if (rules_.records_times) {
    launch.kernel = with_timestamps(launch.kernel);
    launch.step.buffers.push_back(static_cast<int>(buffers_.size()));
    buffers_.push_back({{Space::state, 0, -1, sizeof(Timestamps)}});
  }
  std::get<Launch>(launch.step.step).kernel = add_kernel(std::move(launch.kernel), launch.name);
  steps_.push_back(std::move(launch.step));
}

Candidates Launcher::candidates(const Problem& problem, const Problem& whole) const {
  if (!rules_.winograd) return rank_candidates(problem, WinogradUse::never);
  const bool must_be_exact =
      options_.winograd == WinogradUse::where_safe && !tolerant_.contains(whole.contraction());
  return rank_candidates(problem, must_be_exact ? WinogradUse::where_exact : options_.winograd);
}

Candidate Launcher::by_cost(const Problem& problem, const Problem& whole) const {
  const Candidates all = candidates(problem, whole);
  return all[options_.configuration_rank % all.size()];
}

Candidate Launcher::choose(const Problem& problem, const Suits& suits) const {
  if (options_.generic_only) return generic_candidate(problem);
  Candidates all = candidates(problem, problem);
  if (suits) std::erase_if(all, std::not_fn(suits));
  if (all.empty()) return generic_candidate(problem);
  // A launch that a run-time condition may skip could be neither checked nor timed.
  if (!options_.choose || !problem.predicate.flags.empty())
    return all[options_.configuration_rank % all.size()];
  Choice choice{variant_.target.name, static_cast<int>(variant_.plans.size()),
                static_cast<int>(steps_.size()), problem.root().source, fingerprint(problem)};
  for (const Candidate& candidate : all) {
    choice.candidates.emplace_back(candidate.name, candidate.cost);
    choice.terms.push_back(candidate.terms);
  }
  const auto named = std::ranges::find(all, options_.choose(choice), &Candidate::name);
  return named == all.end() ? all[options_.configuration_rank % all.size()] : *named;
}

int Launcher::add_kernel(Kernel kernel, const std::string& name) {
  const int next = static_cast<int>(variant_.kernels.size());
  const auto [entry, is_new] = kernel_numbers_.emplace(to_string(kernel), next);
  if (!is_new) return entry->second;
  kernel.name = fmt::format("k{}_{}", next, name);
  if (options_.dump) options_.dump(variant_.target.name + "." + kernel.name, entry->first);
  verify(kernel);
  variant_.kernels.push_back(std::move(kernel));
  return next;
}

}  // namespace ingot
