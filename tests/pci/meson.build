unit_tests += {'pci': {
    'sources': files(
        'chip_test.cpp',
        'dma_space_test.cpp',
        'local_function_test.cpp',
        'sysfs_test.cpp',
        'vtd_test.cpp',
    ),
    'deps': [ibdk_qemu],
}}
