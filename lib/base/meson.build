ibdk_parts += {'base': files('buffer.cpp', 'clock.cpp', 'fail.cpp', 'log.cpp')}
