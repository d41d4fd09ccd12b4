core_sources += files(
  'append.c',
  'bucket.c',
  'compare.c',
  'destination.c',
  'directory.c',
  'layout.c',
  'pack.c',
  'shard_modes.c',
  'virtual_shard.c',
  'writer.c',
)
