ir_library = static_library('ingot_ir',
  'dtype.cpp',
  include_directories: root_include,
  dependencies: fmt_dep)
ir_dep = declare_dependency(
  link_with: ir_library, include_directories: root_include, dependencies: fmt_dep)
