// A beam search over the sets of groups that can have run.
#include "passes/memory/order.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace ingot {
namespace {

constexpr size_t beam_width = 32;

struct Job {
  int64_t bytes = 0;  // of its result
  bool is_output = false;
  bool is_fence = false;  // it runs after all earlier ones
  std::set<int> operands;
  std::vector<int> readers;
};

std::vector<Job> describe_jobs(const Graph& graph, const std::vector<Group>& groups) {
  std::vector<Job> jobs(groups.size());
  std::map<NodeId, int> writers;
  const auto writer_of = [&](NodeId id) {
    const auto found = writers.find(graph[id].is<node::Result>() ? graph[id].operands[0] : id);
    return found == writers.end() ? -1 : found->second;
  };
  int definition = -1;  // the last so far, whose symbol any later job may use
  for (int i = 0; i < std::ssize(groups); ++i) {
    const Node& root = graph[groups[i].root];
    Job& job = jobs[i];
    job.bytes = element_count(root.shape) * bytes(root.dtype);
    job.is_fence = root.is<node::Scatter>() || root.is<node::Loop>();
    for (const Element& read : groups[i].reads) job.operands.insert(writer_of(read.node));
    if (root.is<node::Scatter>()) job.operands.insert(writer_of(root.operands[0]));
    job.operands.insert(definition);
    if (root.is<node::Define>()) definition = i;
    job.operands.erase(-1);
    for (const int operand : job.operands) jobs[operand].readers.push_back(i);
    writers[groups[i].root] = i;
  }
  for (int port = 0; port < std::ssize(graph.outputs); ++port) {
    const int writer = writer_of(graph.outputs[port].node);
    if (writer < 0) continue;
    jobs[writer].is_output = true;
    if (std::ranges::count(graph.states, port, &State::output) > 0) jobs[writer].is_fence = true;
  }
  return jobs;
}

struct Schedule {
  std::vector<bool> done;
  std::vector<int> order;
  int64_t alive = 0;
  int64_t peak = 0;

  bool can_run(const std::vector<Job>& jobs, int next) const {
    if (done[next]) return false;
    if (jobs[next].is_fence) return std::ranges::find(done, false) - done.begin() == next;
    return std::ranges::all_of(jobs[next].operands, [&](int i) -> bool { return done[i]; });
  }

  void run(const std::vector<Job>& jobs, int next) {
    done[next] = true;
    order.push_back(next);
    alive += jobs[next].bytes;
    peak = std::max(peak, alive);
    for (const int operand : jobs[next].operands) {
      const Job& job = jobs[operand];
      if (!job.is_output &&
          std::ranges::all_of(job.readers, [&](int i) -> bool { return done[i]; }))
        alive -= job.bytes;
    }
  }
};

/// The best few ways to run one more job.
std::vector<Schedule> extend(const std::vector<Job>& jobs, const std::vector<Schedule>& beam) {
  std::map<std::vector<bool>, Schedule> best;
  for (const Schedule& schedule : beam) {
    for (int next = 0; next < std::ssize(jobs); ++next) {
      if (!schedule.can_run(jobs, next)) continue;
      Schedule longer = schedule;
      longer.run(jobs, next);
      const auto [known, is_new] = best.try_emplace(longer.done, longer);
      if (longer.peak < known->second.peak) known->second = std::move(longer);
    }
  }
  std::vector<Schedule> result;
  for (auto& [done, schedule] : best) result.push_back(std::move(schedule));
  std::ranges::sort(result, {},
                    [](const Schedule& s) { return std::tie(s.peak, s.alive, s.order); });
  result.resize(std::min(result.size(), beam_width));
  return result;
}

}  // namespace

std::vector<Group> order_for_memory(const Graph& graph, std::vector<Group> groups) {
  // The search takes cubic time at worst, and a microcontroller has no room for so many kernels.
  constexpr size_t most_groups = 400;
  if (groups.size() > most_groups) return groups;
  const std::vector<Job> jobs = describe_jobs(graph, groups);
  Schedule given{std::vector<bool>(jobs.size())};
  std::vector<Schedule> beam{given};
  for (int i = 0; i < std::ssize(jobs); ++i) {
    given.run(jobs, i);
    beam = extend(jobs, beam);
  }
  if (beam[0].peak >= given.peak) return groups;
  std::vector<Group> ordered;
  for (const int i : beam[0].order) ordered.push_back(std::move(groups[i]));
  return ordered;
}

}  // namespace ingot
