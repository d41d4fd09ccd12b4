core_sources += files(
  'detect.c',
  'listing_hash.c',
  'members.c',
  'scan.c',
  'scan_input.c',
  'tar.c',
  'tar_fields.c',
  'tar_sparse.c',
  'zip.c',
  'zip_fields.c',
)
