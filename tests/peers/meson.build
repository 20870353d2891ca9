# Programs that the system tests run. Each folder is on their PATH.
subdir('gsi')
subdir('sa')
subdir('umad')
subdir('verbs')
subdir('vfio')
