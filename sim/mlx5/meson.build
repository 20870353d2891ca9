sim_sources += files('profile.cpp')
