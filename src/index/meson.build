core_sources += files(
  'build_links.c',
  'build_summary.c',
  'build_table.c',
  'build_tree.c',
  'builder.c',
  'incremental.c',
  'index.c',
  'index_file.c',
  'lmdb_pages.c',
  'validate.c',
)
