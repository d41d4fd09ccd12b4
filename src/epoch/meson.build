core_sources += files(
  'epoch.c',
  'epoch_spec.c',
  'sample_set.c',
  'shuffle.c',
)
