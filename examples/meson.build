# The samples see the installed headers only.
sample_deps = declare_dependency(
    include_directories: include_directories('../include'),
    link_with: get_option('sim') ? [libibdk, libibdk_sim] : libibdk,
    compile_args: get_option('sim') ? [] : '-DWITHOUT_SIMULATOR',
)
executable('ibdk-gsi-ping', 'gsi_ping.cpp', dependencies: sample_deps, install: true)
executable('ibdk-mcast', 'mcast.cpp', dependencies: sample_deps, install: true)
install_data('gsi_ping.cpp', 'mcast.cpp', 'sample.hpp',
    install_dir: get_option('datadir') / 'doc/ibdk/examples')
