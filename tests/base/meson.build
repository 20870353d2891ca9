unit_tests += {'base': {'sources': files('buffer_test.cpp', 'clock_test.cpp', 'layout_test.cpp')}}
