# What ingot-run has too.
subdir('io')
subdir('bundle')
subdir('session')
subdir('tools/inspect')
subdir('tools/export')
subdir('tools/run')
subdir('tools/tune')
subdir('tools/probe')
subdir('tools/report')
subdir('cli')

if get_option('compiler')
  subdir('import')
  subdir('compile')
  subdir('tools/verify')
  subdir('tools/calibrate')
  subdir('tools/explain')
endif
