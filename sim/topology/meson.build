sim_sources += files('generate.cpp', 'link_rate.cpp')
