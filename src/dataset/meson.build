core_sources += files(
  'collection.c',
  'dataset.c',
  'gather.c',
  'partial_read.c',
  'permissions.c',
  'ranges.c',
  'sweep.c',
  'verified_files.c',
  'verify.c',
)
