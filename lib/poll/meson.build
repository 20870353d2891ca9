ibdk_sources += files('eal.cpp', 'eal_arguments.cpp', 'telemetry.cpp')
