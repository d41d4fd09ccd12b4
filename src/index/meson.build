core_sources += files(
  'builder.c',
  'container.c',
  'copy.c',
  'draft_links.c',
  'draft_summary.c',
  'draft_table.c',
  'draft_tree.c',
  'index.c',
  'pages.c',
  'validate.c',
)
