unit_tests += {'wire': {'sources': files('packet_test.cpp')}}
