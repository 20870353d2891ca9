# What drivers share.
ibdk_sources += files('dma.cpp', 'record_pool.cpp', 'sma_query.cpp')
