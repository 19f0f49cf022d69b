tool_deps = [inspect_dep, export_dep, measure_dep, probe_dep, report_dep, dependency('CLI11')]

tool_library = static_library('ingot_tool',
  'tool.cpp',
  cpp_args: '-DINGOT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: tool_deps)
tool_dep = declare_dependency(link_with: tool_library, dependencies: tool_deps)
