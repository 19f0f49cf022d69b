run_library = static_library('ingot_run',
  'bench.cpp',
  'run.cpp',
  'session.cpp',
  'tensor_file.cpp',
  dependencies: [bundle_dep, dependency('nlohmann_json')])
run_dep = declare_dependency(link_with: run_library, dependencies: bundle_dep)
