#pragma once

/* What a miss fetches. */
enum fetch_mode {
    FETCH_AUTO,    /* blocks, once an epoch is under way over a dataset that the cache can hold */
    FETCH_SAMPLES, /* only what is asked for */
    FETCH_BLOCKS,  /* the blocks around it */
};
