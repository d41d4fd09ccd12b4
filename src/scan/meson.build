core_sources += files(
  'members.c',
  'opening.c',
  'recognise.c',
  'scan.c',
  'state.c',
  'tar.c',
  'tar_fields.c',
  'tar_sparse.c',
  'zip.c',
  'zip_fields.c',
)
