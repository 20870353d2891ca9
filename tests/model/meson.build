unit_tests += {'model': {'sources': files(
    'bare_host.cpp',
    'doorbells_test.cpp',
    'firmware_test.cpp',
    'queues_test.cpp',
)}}
