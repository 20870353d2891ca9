ibdk_sources += files('eal.cpp')
