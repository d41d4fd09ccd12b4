core_sources += files(
  'archive_queue.c',
  'archive_reader.c',
  'download.c',
  'formats.c',
  'member_list.c',
  'scan.c',
  'scan_input.c',
  'section_chooser.c',
  'tar.c',
  'tar_fields.c',
  'zip.c',
)
