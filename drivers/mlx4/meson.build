ibdk_sources += files('hw/opcodes.cpp')
