# tools/fuzz builds the fuzzer, with clang.
executable(
  'fuzzer',
  'archives.c',
  'cache.c',
  'index.c',
  'main.c',
  'manifests.c',
  'peers.c',
  'settings.c',
  'store.c',
  'support.c',
  '../../src/cli/option_table.c',
  '../../src/cli/options.c',
  '../../src/cli/spelling.c',
  dependencies: core,
  link_args: '-fsanitize=fuzzer',
  build_by_default: false,
)
