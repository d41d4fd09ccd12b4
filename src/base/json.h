/* The one way in to jansson. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/cleanup.h"

DEFINE_CLEANUP(json_t, json_decref)

/* A string. If the bytes are not UTF-8, each that is not ASCII becomes `?`. */
json_t *json_of_bytes(struct slice text);

/* Appends the value's compact text. NULL counts as memory having run out. */
int json_append(const json_t *value, struct buffer *text);
