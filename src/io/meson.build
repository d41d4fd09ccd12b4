core_sources += files(
  'guard.c',
  'identity.c',
  'mapping.c',
  'open_files.c',
  'ring.c',
  'scatter.c',
  'transfer_cold.c',
  'transfer_resident.c',
)
