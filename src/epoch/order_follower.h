/* A sampler reads an epoch's order, and its workers then ask for those samples in batches of their
 * own. A follower recognises those batches, and so moves a cursor through the window. Any thread
 * may call these. */
#pragma once

#include "epoch/window.h"

struct order_follower;

/* The first three must outlive it. Its memory is charged to `account`. */
int order_follower_create(struct dataset *dataset, const struct order *order, struct window *window,
                          struct account *account, struct order_follower **follower);
void order_follower_free(struct order_follower *follower);

/* Says that the sampler has learnt of the rank's samples from `first` to before `past`. */
void order_follower_announce(struct order_follower *follower, uint64_t first, uint64_t past);
