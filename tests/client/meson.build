executable('driver', 'driver.c', dependencies: [libbatchfs_dependency, dependency('threads')])
