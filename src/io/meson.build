core_sources += files(
  'fd_cache.c',
  'file_input.c',
  'file_read.c',
  'file_signature.c',
  'mapping.c',
  'multicopy.c',
  'odirect.c',
  'sigbus.c',
  'uring.c',
)
