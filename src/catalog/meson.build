core_sources += files(
  'index_mode.c',
  'indexer.c',
  'locate.c',
  'private_copy.c',
  'remote_versions.c',
  'version_dir.c',
  'version_list.c',
  'versions.c',
)
