core_sources += files(
  'expansions.c',
  'parking.c',
  'unpacker.c',
  'unpacking_reader.c',
)
