core_sources += files(
  'epoch.c',
  'epoch_name.c',
  'shuffle.c',
  'split.c',
)
