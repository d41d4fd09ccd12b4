core_sources += files(
  'destination.c',
  'layout.c',
  'pack.c',
  'writer.c',
)
