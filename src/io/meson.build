core_sources += files(
  'fd_cache.c',
  'file_input.c',
  'file_signature.c',
  'mapping.c',
  'multicopy.c',
  'read_mmap.c',
  'read_uring.c',
  'sigbus.c',
  'uring.c',
)
