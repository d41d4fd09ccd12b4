core_sources += files(
  'cache.c',
  'caching_reader.c',
  'chunk_checksum.c',
  'disk.c',
  'disk_file.c',
  'fetch.c',
  'lookup.c',
  'object_input.c',
  'object_version.c',
  'policy.c',
  'ram_tier.c',
  'writeback.c',
)
