core_sources += files(
  'expansions.c',
  'leaves.c',
  'unpacker.c',
  'unpacking_reader.c',
)
