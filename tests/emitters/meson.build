emitters_test = executable('emitters_test',
  'code_test.cpp',
  'device.cpp',
  'drivers.cpp',
  'kernels_test.cpp',
  'operations_test.cpp',
  cpp_args: '-DINGOT_GUEST_SOURCE="@0@"'.format(meson.current_source_dir() / 'guest.c'),
  dependencies: [emitters_dep, passes_dep, doctest_dep, dependency('dl')])
test('emitters', emitters_test, timeout: 300)
