# What the mlx4 and mlx5 drivers share.
ibdk_parts += {'connectx': files(
    'command_status.cpp',
    'doorbell_pool.cpp',
    'firmware_port.cpp',
    'queue_events.cpp',
    'regions.cpp',
    'static_rate.cpp',
)}
