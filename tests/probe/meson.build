test('probe', executable('probe_test',
    'experiments_test.cpp',
    'kernels_test.cpp',
    'steps_test.cpp',
    dependencies: [probe_dep, doctest_dep]),
  protocol: 'tap',
  timeout: 120)
