core_sources += files(
  'file_list.c',
  'manifest_buffer.c',
  'named_batch.c',
  'named_batch_handle.c',
  'prefetch_session.c',
  'session.c',
  'sharers.c',
)
