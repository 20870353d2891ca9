unit_tests += {'transport': {
    'sources': files('errors_test.cpp', 'mock_chip.cpp', 'reliable_test.cpp', 'unreliable_test.cpp'),
}}
