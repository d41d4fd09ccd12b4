core_sources += files(
  'formats.c',
  'scan.c',
  'scan_input.c',
  'tar.c',
  'tar_fields.c',
  'zip.c',
)
