core_sources += files(
  'collection.c',
  'dataset.c',
  'gather.c',
  'history.c',
  'indexer.c',
  'sweep.c',
  'verify.c',
  'versions.c',
)
