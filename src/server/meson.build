program_sources += files(
  'getbatch.c',
  'routes.c',
  'server.c',
)
