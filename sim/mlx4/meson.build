sim_parts += {'mlx4': files(
    'adapter.cpp',
    'commands.cpp',
    'firmware.cpp',
    'hca.cpp',
    'icm.cpp',
    'memory_keys.cpp',
    'ports.cpp',
    'qp.cpp',
    'qp_transitions.cpp',
    'queues.cpp',
    'send_ring.cpp',
)}
