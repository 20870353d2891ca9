subdir('common')
subdir('testpmd')
subdir('perf')
subdir('serve')
if get_option('sim')
    subdir('guest')
    subdir('soak')
    subdir('bench')
endif
