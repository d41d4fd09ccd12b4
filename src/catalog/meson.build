core_sources += files(
  'catalogue.c',
  'history.c',
  'indexer.c',
  'mirror.c',
  'private_copy.c',
  'store.c',
  'versions.c',
)
