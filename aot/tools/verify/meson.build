verify_library = static_library('ingot_verify',
  'judge.cpp',
  'nodes.cpp',
  'runner.cpp',
  'stored.cpp',
  'verify.cpp',
  dependencies: [compile_dep, import_dep, run_dep])
verify_dep = declare_dependency(
  link_with: verify_library, dependencies: [compile_dep, import_dep, run_dep])
