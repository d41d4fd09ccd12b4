core_sources += files(
  'decoder.c',
  'detect.c',
  'encoder.c',
  'engines.c',
  'tar_writer.c',
)
