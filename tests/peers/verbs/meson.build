executable('verbs-interop', 'ibdk_side.cpp', 'interop_test.cpp', 'verbs_side.cpp',
    dependencies: [app_adapters, gtest, dependency('libibverbs', include_type: 'system')],
    override_options: test_options,
)
