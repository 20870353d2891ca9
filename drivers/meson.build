ibdk_sources += files('table.cpp')
subdir('mlx5')
