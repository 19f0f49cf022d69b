import_sources += files(
  'document.cpp',
  'importer.cpp',
  'operators.cpp',
  'scope.cpp',
  'tensors.cpp',
)
