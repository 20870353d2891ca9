unit_tests += {'hfi1-model': {'sources': files(
    'bare_host.cpp',
    'bring_up_test.cpp',
    'traffic_test.cpp',
)}}
