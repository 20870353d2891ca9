ibdk_sources += files('table.cpp')
subdir('hfi1')
subdir('mlx4')
subdir('mlx5')
