core_sources += files(
  'builder.c',
  'incremental.c',
  'index.c',
  'index_file.c',
  'lmdb_pages.c',
  'node.c',
  'samples.c',
  'validate.c',
)
