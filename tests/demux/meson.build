unit_tests += {'demux': {'sources': files(
    '../mad/subnet.cpp',
    '../mad/tapped_device.cpp',
    'demux_test.cpp',
)}}
