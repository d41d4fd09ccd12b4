core_sources += files(
  'budget.c',
  'journal.c',
  'rights.c',
)
