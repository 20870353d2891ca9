project('ibdk', 'cpp',
    version: '0.1.0',
    license: 'BSD-3-Clause',
    meson_version: '>= 1.0',
    default_options: [
        'cpp_std=c++20',
        'warning_level=2',
        'optimization=2',
        'debug=false',
        # A folder is one translation unit: the standard headers are parsed once for all its files,
        # and calls between them can be inlined.
        'unity=on',
        'unity_size=100',
    ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
    '-DIBDK_VERSION="@0@"'.format(meson.project_version()),
    # Descriptors are filled with designated initialisers; the rest is zero on purpose.
    '-Wno-missing-field-initializers',
    cpp.get_supported_arguments('-fno-semantic-interposition', '-fno-plt'),
    # In a unity build GCC takes each source for a header, and objects to its private types.
    cpp.get_supported_arguments('-Wno-subobject-linkage'),
    # clang 19 blames callers of std::stable_sort for what libstdc++ 12 uses inside it.
    cpp.get_id() == 'clang' ? '-Wno-deprecated-declarations' : [],
    language: 'cpp',
)

# Installed headers are <ibdk/...>; the others are named from the top of the tree.
includes = include_directories('.', 'include')
dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
fmt = dependency('fmt')
json = dependency('nlohmann_json')
threads = dependency('threads')
# Only rdma-core's types and constants are used; none of its code is linked.
foreach header : ['infiniband/verbs.h', 'infiniband/umad_types.h']
    cpp.has_header(header, required: true)
endforeach

# Each folder adds `ibdk_parts += {'NAME': files(...)}`.
ibdk_parts = {}
ibdk_deps = [dpdk, fmt, threads]
subdir('lib/base')
subdir('lib/wire')
subdir('lib/pci')
subdir('lib/qp')
subdir('lib/driver')
subdir('lib/connectx')
subdir('lib/transport')
subdir('lib/mad')
subdir('lib/demux')
subdir('lib/poll')
subdir('drivers')
parts = []
foreach name, sources : ibdk_parts
    parts += static_library(name, sources, include_directories: includes, dependencies: ibdk_deps)
endforeach
libibdk = shared_library('ibdk',
    link_whole: parts,
    dependencies: ibdk_deps,
    version: meson.project_version(),
    install: true,
)
ibdk = declare_dependency(
    link_with: libibdk, include_directories: includes, dependencies: [fmt, threads])
install_subdir('include/ibdk', install_dir: get_option('includedir'))
import('pkgconfig').generate(libibdk,
    description: 'Poll-mode userspace drivers for InfiniBand',
    extra_cflags: '-std=c++20',
)

subdir('lib/umad')
if get_option('sim')
    subdir('sim')
endif
subdir('apps')
subdir('examples')
subdir('usertools')
if get_option('sim') and get_option('tests')
    subdir('tests')
endif
