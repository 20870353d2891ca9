unit_tests += {'mlx5': {'sources': files('driver_test.cpp', 'layout_test.cpp')}}
