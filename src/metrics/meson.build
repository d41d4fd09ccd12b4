core_sources += files(
  'stats.c',
  'stats_report.c',
)
