core_sources += files(
  'collection.c',
  'dataset.c',
  'gather.c',
  'history.c',
  'indexer.c',
  'partial_read.c',
  'ranges.c',
  'permissions.c',
  'sweep.c',
  'verified_files.c',
  'verify.c',
  'versions.c',
)
