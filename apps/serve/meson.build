serve_sources = files('adapter_platform.cpp', 'console.cpp', 'serve_main.cpp')
if get_option('sim')
    serve_sources += files('fabric_platform.cpp')
endif
executable('ibdk-serve', serve_sources,
    dependencies: [app_adapters, umad_server, json],
    install: true,
    install_rpath: '$ORIGIN/..' / get_option('libdir'),
)

# These two are clients, and link no DPDK.
executable('ibdk-run', 'opensm.cpp', 'run_main.cpp', 'supervisor.cpp',
    dependencies: [app_common, umad_client],
    cpp_args: [
        '-DIBDK_BIN_DIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
        '-DIBDK_DROPIN_DIR="@0@"'.format(get_option('prefix') / dropin_install_dir),
        '-DIBDK_DROPIN_FROM_BUILD_DIR="../../lib/umad/dropin"',
    ],
    install: true,
)
executable('ibdk-console', 'console_main.cpp',
    dependencies: [app_common, umad_client],
    install: true,
)
