core_sources += files(
  'decoder.c',
  'detect.c',
  'encoder.c',
  'frame.c',
  'tar_writer.c',
)
