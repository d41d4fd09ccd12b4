core_sources += files(
  'epoch.c',
  'epoch_spec.c',
  'mix.c',
  'order.c',
  'order_follower.c',
  'sample_set.c',
  'shuffle.c',
  'window.c',
  'window_order.c',
)
