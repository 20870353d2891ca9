unit_tests += {'mlx4-model': {'sources': files('rules_test.cpp')}}
