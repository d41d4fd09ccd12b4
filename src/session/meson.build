core_sources += files(
  'intake.c',
  'listing.c',
  'prefetch_session.c',
  'session.c',
  'sharers.c',
  'shelf.c',
  'shelf_handle.c',
)
