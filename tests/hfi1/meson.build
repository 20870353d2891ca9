unit_tests += {'hfi1': {'sources': files('driver_test.cpp'), 'deps': [dpdk]}}
