sim_parts += {'connectx': files('receive_counter.cpp', 'refusal.cpp')}
