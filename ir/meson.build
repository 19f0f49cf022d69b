ir_library = static_library('ingot_ir',
  'dtype.cpp',
  'elements.cpp',
  'elements_compute.cpp',
  'evaluate.cpp',
  'evaluate_reductions.cpp',
  'scalar.cpp',
  'tensor.cpp',
  'walk.cpp',
  include_directories: root_include,
  dependencies: fmt_dep)
ir_dep = declare_dependency(
  link_with: ir_library, include_directories: root_include, dependencies: fmt_dep)
