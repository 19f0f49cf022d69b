# The half that ingot-run has too.
measure_dep = declare_dependency(
  link_with: static_library('ingot_measure', 'launch_times.cpp', 'measure.cpp', 'table.cpp',
    'timings.cpp', 'trials.cpp', dependencies: [run_dep, dependency('nlohmann_json')]),
  dependencies: run_dep)
