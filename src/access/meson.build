core_sources += files(
  'error_log.c',
  'perm.c',
  'quota.c',
)
