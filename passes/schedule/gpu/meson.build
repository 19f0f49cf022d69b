gpu_sources = files(
  'candidates.cpp',
  'grid.cpp',
  'launch_dims.cpp')
