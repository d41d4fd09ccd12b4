core_sources += files(
  'decoder.c',
  'detect.c',
  'encoder.c',
  'tar_writer.c',
)
