#pragma once

#include "dataset/dataset.h"

struct verification {
    /* Told of each sample that is damaged, missing or cannot be proved intact. */
    void (*report)(struct slice path, const char *why);
    uint64_t bad_files;
    uint64_t changed_objects; /* that a mount would refuse, whatever their samples hold */
};

/* Reads every file of a dataset made for DATASET_INSPECT. */
int verify_dataset(struct dataset *dataset, struct verification *verification, struct error *error);
