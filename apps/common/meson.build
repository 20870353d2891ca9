# Every program's frame: `dependencies: app_common`.
libapp_options = static_library('app-options', 'command_line.cpp', 'program.cpp',
    include_directories: includes,
    dependencies: [fmt, dependency('CLI11', include_type: 'system')],
    # Parsing runs once, and optimising CLI11 takes longer than compiling a whole driver.
    override_options: ['optimization=0'],
)
app_common = declare_dependency(
    link_with: libapp_options, include_directories: includes, dependencies: fmt)
