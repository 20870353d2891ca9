sim_sources = files(
    'chip_type.cpp',
    'console.cpp',
    'console_arguments.cpp',
    'console_output.cpp',
    'core.cpp',
    'simulation.cpp',
    'text.cpp',
)
sim_deps = [ibdk, json]
subdir('pci')
subdir('fabric')
subdir('topology')
subdir('connectx')
subdir('mlx5')
subdir('hfi1')
subdir('mlx4')
libibdk_sim = shared_library('ibdk-sim', sim_sources,
    dependencies: sim_deps,
    version: meson.project_version(),
    install: true,
)
ibdk_sim = declare_dependency(link_with: libibdk_sim, dependencies: ibdk)

subdir('qemu')
