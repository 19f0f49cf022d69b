import_sources += files(
  'importer.cpp',
  'operators.cpp',
  'scope.cpp',
  'tensors.cpp',
)
