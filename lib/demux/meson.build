ibdk_parts += {'demux': files(
    'alias_guids.cpp',
    'demultiplexer.cpp',
    'link.cpp',
    'memberships.cpp',
    'proxy_qp.cpp',
    'slave.cpp',
    'slave_device.cpp',
    'tunnel_qp.cpp',
)}
