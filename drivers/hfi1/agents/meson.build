ibdk_sources += files(
    'agents.cpp',
    'performance_agent.cpp',
    'subnet_agent.cpp',
    'subnet_port_info.cpp',
    'subnet_tables.cpp',
)
