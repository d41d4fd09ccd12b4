core_sources += files(
  'braces.c',
  'identity.c',
  'input.c',
  'local_reader.c',
  'open_files.c',
  'ring.c',
  'source.c',
  'transfer_cold.c',
  'transfer_resident.c',
  'vetting.c',
  'walk.c',
)
