unit_tests += {'faults': {
    'sources': files('bring_up_test.cpp', 'heaps.cpp', 'mad_memory_test.cpp', 'traffic_test.cpp'),
    'deps': [dpdk],
}}
