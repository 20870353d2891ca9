sim_sources += files('receive_counter.cpp', 'refusal.cpp')
