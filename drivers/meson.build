subdir('mlx5')
