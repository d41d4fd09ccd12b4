core_sources += files(
  'answer.c',
  'attempt.c',
  'http.c',
  'pacing.c',
  'request.c',
  'transfers.c',
  'url.c',
  'web_site.c',
)
