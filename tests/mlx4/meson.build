unit_tests += {'mlx4': {'sources': files('driver_test.cpp')}}
