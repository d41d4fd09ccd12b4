core_sources += files(
  'index_mode.c',
  'indexer.c',
  'locate.c',
  'open_versions.c',
  'part_fetcher.c',
  'part_publisher.c',
  'private_copy.c',
  'remote_versions.c',
  'version_dir.c',
  'version_list.c',
  'version_name.c',
  'versions.c',
)
