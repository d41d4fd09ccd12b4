project(
  'batchfs',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBATCHFS_VERSION="@0@"'.format(meson.project_version()),
  compiler.get_supported_arguments(
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
  ),
  language: 'c',
)

subdir('src')
executable('batchfs', program_sources, c_args: fuse_api, dependencies: [core, fuse], install: true)

subdir('tools/kit')
subdir('tests/unit')

install_headers('include/batchfs/control.h', subdir: 'batchfs')
install_man('man/batchfs.1', 'man/batchfs.5')
