sim_parts += {'connectx': files('cq_counter.cpp', 'receive_counter.cpp', 'refusal.cpp')}
