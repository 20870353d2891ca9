ibdk_sources += files('buffer.cpp', 'clock.cpp', 'fail.cpp', 'log.cpp')
