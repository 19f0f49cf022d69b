subdir('bundle')
subdir('run')
subdir('cli')
