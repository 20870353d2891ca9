# What drivers share.
ibdk_parts += {'driver': files('bus.cpp', 'dma.cpp', 'record_pool.cpp', 'send_rules.cpp', 'sma_query.cpp')}
