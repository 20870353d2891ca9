unit_tests += {'perf': {'sources': files('pattern_test.cpp', '../../apps/perf/pattern.cpp')}}
