ibdk_parts += {'poll': files('eal.cpp', 'eal_arguments.cpp', 'lcore.cpp', 'poll_loop.cpp', 'telemetry.cpp')}
