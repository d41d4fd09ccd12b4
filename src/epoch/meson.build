core_sources += files(
  'epoch.c',
  'epoch_spec.c',
  'mix.c',
  'order.c',
  'sample_set.c',
  'shuffle.c',
  'window_order.c',
)
