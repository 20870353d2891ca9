# The benchmarks run from the build directory, and are not installed.
executable('ibdk-umad-rate', 'umad_rate.cpp', dependencies: [app_common, dependency('libibumad')])
configure_file(input: 'ibdk-bench.in', output: 'ibdk-bench', configuration: {
    'VERSION': meson.project_version(),
    'SOURCE': meson.current_source_dir(),
    'BUILD': meson.project_build_root(),
})
