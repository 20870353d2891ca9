ibdk_parts += {'drivers': files('table.cpp')}
subdir('hfi1')
subdir('mlx4')
subdir('mlx5')
