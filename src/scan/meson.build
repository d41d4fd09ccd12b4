core_sources += files(
  'members.c',
  'recognise.c',
  'scan.c',
  'state.c',
  'tar.c',
  'tar_fields.c',
  'zip.c',
  'zip_fields.c',
)
