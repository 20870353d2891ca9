ibdk_sources += files('capture.cpp', 'packet.cpp')
ibdk_deps += [dependency('pcap')]
