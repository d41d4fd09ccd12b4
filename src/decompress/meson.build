core_sources += files(
  'decoder_pool.c',
  'decompress_reader.c',
  'decompressed_cache.c',
  'decompressor.c',
)
