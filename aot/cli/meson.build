cli11_dep = dependency('CLI11')

tool_library = static_library('ingot_tool',
  'tool.cpp',
  cpp_args: '-DINGOT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [measure_dep, probe_dep, report_dep, cli11_dep])
tool_dep = declare_dependency(link_with: tool_library,
  dependencies: [measure_dep, probe_dep, report_dep, cli11_dep])
