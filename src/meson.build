core_sources = []
program_sources = []

# docs/architecture.md says what each folder does. Includes point down this list.
subdir('cli')
subdir('fuse')
subdir('http')
subdir('pack')
subdir('batch')
subdir('dataset')
subdir('scan')
subdir('cache')
subdir('index')
subdir('codec')
subdir('source')
subdir('net')
subdir('base')

xxhash = dependency('libxxhash', version: '>=0.8.0')
has_dispatch = compiler.has_function('XXH3_64bits_dispatch', dependencies: xxhash)
if has_dispatch and compiler.has_header('xxh_x86dispatch.h')
  xxhash = declare_dependency(dependencies: xxhash, compile_args: '-DHAVE_XXH_DISPATCH')
endif

includes = include_directories('.', '../include')
libraries = [
  compiler.find_library('bz2'),
  dependency('expat'),
  dependency('jansson'),
  dependency('libcrypto'),
  dependency('libcurl', version: '>=7.75.0'),
  dependency('liblz4'),
  dependency('liblzma'),
  dependency('libmicrohttpd', version: '>=0.9.71'),
  dependency('liburing'),
  dependency('libzstd'),
  dependency('lmdb'),
  dependency('threads'),
  dependency('zlib'),
  xxhash,
]

# Everything below the front ends, so that it can be tested with no mount.
core = declare_dependency(
  link_with: static_library(
    'core',
    core_sources,
    include_directories: includes,
    dependencies: libraries,
  ),
  include_directories: includes,
  dependencies: libraries,
)

fuse = dependency('fuse3', version: '>=3.10.0', include_type: 'system')
fuse_api = '-DFUSE_USE_VERSION=' + (fuse.version().version_compare('>=3.12.0') ? '312' : '35')

subdir('client')
