ibdk_parts += {'transport': files(
    'context.cpp',
    'queue_pair.cpp',
    'reassembly.cpp',
    'reliable.cpp',
    'requester.cpp',
    'responder.cpp',
    'segmentation.cpp',
    'unreliable.cpp',
)}
