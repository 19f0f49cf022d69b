# The half that ingot-run has too.
measure_dep = declare_dependency(
  link_with: static_library('ingot_measure', 'measure.cpp', 'table.cpp', 'trials.cpp',
    dependencies: [import_dep, run_dep, dependency('nlohmann_json')]),
  dependencies: [import_dep, run_dep])
