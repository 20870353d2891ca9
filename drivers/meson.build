ibdk_sources += files('table.cpp')
subdir('mlx4')
subdir('mlx5')
