subdir('bundle')
subdir('import')
subdir('run')
subdir('cli')
