executable('read-batches', 'read_batches.c', dependencies: libbatchfs_dependency)
