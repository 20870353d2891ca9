umad_header_args = []
foreach symbol, macro : {'umad_open_smi_port': 'SMI_PORT', 'umad_get_smi_gsi_pairs': 'PAIRS'}
    if cpp.has_header_symbol('infiniband/umad.h', symbol)
        umad_header_args += '-DIBDK_UMAD_H_HAS_' + macro
    endif
endforeach

# In a folder of its own, so that only programs that are pointed at it get it.
dropin_install_dir = get_option('libdir') / 'ibdk'
dropin = shared_library('ibumad',
    'buffers.cpp', 'devices.cpp', 'inventory.cpp', 'messages.cpp', 'names.cpp', 'ports.cpp',
    'rate_file.cpp',
    dependencies: umad_client,
    cpp_args: umad_header_args,
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libibumad.map',
    link_depends: 'libibumad.map',
    soversion: 3,
    install: true,
    install_dir: dropin_install_dir,
)
