/* Between manifest.c and the parser of each syntax. Input is UTF-8 with no BOM. */
#pragma once

#include "batch/manifest.h"

int manifest_parse_text(struct slice input, struct manifest *manifest, struct error *error);
int manifest_parse_json(struct slice input, struct manifest *manifest, struct error *error);

int manifest_add(struct manifest *manifest, const struct manifest_entry *entry,
                 struct error *error);

/* Fails when `name` cannot be a path in any dataset. */
int manifest_check_name(struct slice name, size_t allowance, struct error *error);
