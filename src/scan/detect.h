/* A file's name says whether it may be an archive; its content says what kind. */
#pragma once

#include "format/codec.h"

enum archive_likelihood {
    ARCHIVE_NEVER,   /* samples that are zips inside, such as .npz, are among these */
    ARCHIVE_PERHAPS, /* compressed: an archive if it holds a tar */
    ARCHIVE_ALWAYS,  /* if it is not one, it is damaged */
};

enum archive_likelihood detect_name(struct slice path);

struct archive_format {
    bool is_zip;
    enum codec codec; /* around a tar */
};

/* What fits nothing is called a plain tar, and the scanner then says what is wrong with it. */
int detect_content(struct input *input, struct archive_format *format, struct error *error);

bool detect_compressed_tar(struct input *input);
