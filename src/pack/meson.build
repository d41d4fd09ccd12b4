core_sources += files(
  'bucket.c',
  'destination.c',
  'directory.c',
  'layout.c',
  'pack.c',
  'replica.c',
  'shard_file.c',
  'shard_modes.c',
  'writer.c',
)
