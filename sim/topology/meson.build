sim_parts += {'topology': files(
    'draft.cpp',
    'generate.cpp',
    'link_rate.cpp',
    'reader.cpp',
    'syntax.cpp',
    'text_file.cpp',
)}
