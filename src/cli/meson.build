program_sources += files(
  'client.c',
  'command.c',
  'daemon.c',
  'get.c',
  'index.c',
  'main.c',
  'mount.c',
  'options.c',
  'pack.c',
  'refresh.c',
  'verify.c',
  'versions.c',
)
