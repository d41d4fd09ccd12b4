program_sources += files(
  'connection.c',
  'getbatch.c',
  'routes.c',
  'server.c',
)
