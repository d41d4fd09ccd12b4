executable('bench-reader', 'reader.c', install: false)
