# Programs that the system tests run. Each folder is on their PATH.
subdir('gsi')
subdir('umad')
subdir('verbs')
subdir('vfio')
