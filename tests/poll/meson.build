unit_tests += {'configurator': {'sources': files('configurator_test.cpp')}}

test('poll',
    executable('test-poll', 'main.cpp', 'eal_test.cpp', 'poll_loop_test.cpp',
        dependencies: [ibdk, gtest],
        override_options: test_options,
    ),
    protocol: 'gtest',
    timeout: 300,
)
