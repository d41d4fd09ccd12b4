check = dependency('check', required: false)
if check.found()
  unit = executable(
    'unit',
    'main.c',
    'support.c',
    'base/guard_test.c',
    'base/path_test.c',
    'base/scatter_test.c',
    'base/sorter_test.c',
    'base/text_test.c',
    'source/braces_test.c',
    'source/reader_test.c',
    'net/pacing_test.c',
    'net/url_test.c',
    'cache/disk_test.c',
    'cache/inflow_test.c',
    'cache/key_table_test.c',
    'cache/leaves_test.c',
    'cache/peer_format_test.c',
    'index/catalogue_test.c',
    'index/builder_test.c',
    'index/damage_test.c',
    'scan/tar_fields_test.c',
    'batch/fetching_test.c',
    'batch/manifest_test.c',
    'batch/plan_test.c',
    'cli/verdict_test.c',
    client_sources,
    doctor_sources,
    dependencies: [core, check],
  )
  test('unit', unit, timeout: 300)
endif
