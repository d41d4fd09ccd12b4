#include "fuse/user_node_cache.h"

#include "base/lock.h"
#include "fuse/generation.h"

enum {
    KEPT_FOR_EACH = 64,
    KEPT_FOR_ALL = 512,
};

struct user_node_cache {
    pthread_mutex_t making; /* taken first; readers that start together then make a view once */
    pthread_mutex_t mutex;
    TAILQ_HEAD(, view) all; /* the latest first */
    uint32_t next_serial;
};

int user_node_cache_create(struct user_node_cache **views)
{
    *views = calloc(1, sizeof(**views));
    if (!*views)
        return -ENOMEM;
    pthread_mutex_init(&(*views)->making, NULL);
    pthread_mutex_init(&(*views)->mutex, NULL);
    TAILQ_INIT(&(*views)->all);
    return 0;
}

static void free_view(struct view *view)
{
    epoch_free(view->epoch);
    file_list_free(view->listing);
    cred_unref(view->key.cred);
    dataset_unref(view->key.dataset);
    free(view);
}
DEFINE_CLEANUP(struct view, free_view)

static void drop_unless_held(struct user_node_cache *views, struct view *view)
{
    if (view->holders > 0)
        return;
    TAILQ_REMOVE(&views->all, view, link);
    free_view(view);
}

void user_node_cache_retire(struct user_node_cache *views)
{
    LOCKED(&views->mutex);
    for (struct view *view = TAILQ_FIRST(&views->all), *next; view; view = next) {
        next = TAILQ_NEXT(view, link);
        view->is_retired = true;
        drop_unless_held(views, view);
    }
}

void user_node_cache_free(struct user_node_cache *views)
{
    if (views)
        user_node_cache_retire(views);
    free(views);
}

static bool is_akin(const struct view *view, const struct view_key *key)
{
    return view->key.dataset == key->dataset && view->key.directory == key->directory &&
           view->key.from == key->from && cred_equal(view->key.cred, key->cred);
}

static bool find(struct user_node_cache *views, const struct view_key *key, uint32_t *serial)
{
    LOCKED(&views->mutex);
    struct view *view = TAILQ_FIRST(&views->all);
    while (view && (view->is_retired || view->key.uid != key->uid ||
                    strcmp(view->name, key->name) != 0 || !is_akin(view, key)))
        view = TAILQ_NEXT(view, link);
    if (!view)
        return false;
    TAILQ_REMOVE(&views->all, view, link);
    TAILQ_INSERT_HEAD(&views->all, view, link);
    *serial = view->serial;
    return true;
}

static struct sample_set *find_split(struct user_node_cache *views, const struct view_key *key)
{
    LOCKED(&views->mutex);
    struct view *view = TAILQ_FIRST(&views->all);
    while (view && !(view->epoch && is_akin(view, key)))
        view = TAILQ_NEXT(view, link);
    return view ? sample_set_ref(epoch_split(view->epoch)) : NULL;
}

static struct view *by_serial(const struct user_node_cache *views, uint32_t serial)
{
    struct view *view = TAILQ_FIRST(&views->all);
    while (view && view->serial != serial)
        view = TAILQ_NEXT(view, link);
    return view;
}

static uint32_t add(struct user_node_cache *views, struct view *added)
{
    LOCKED(&views->mutex);
    size_t own = 0;
    size_t all = 0;
    for (struct view *view = TAILQ_FIRST(&views->all), *next; view; view = next) {
        next = TAILQ_NEXT(view, link);
        if ((view->key.uid == added->key.uid && ++own >= KEPT_FOR_EACH) || ++all >= KEPT_FOR_ALL)
            drop_unless_held(views, view);
    }
    do
        added->serial = views->next_serial++ % (1U << GENERATION_SERIAL_BITS);
    while (by_serial(views, added->serial));
    TAILQ_INSERT_HEAD(&views->all, added, link);
    return added->serial;
}

int user_node_cache_find_or_make(struct user_node_cache *views, const struct view_key *key,
                                 struct view_maker maker, uint32_t *serial)
{
    if (find(views, key, serial))
        return 0;
    LOCKED(&views->making);
    if (find(views, key, serial))
        return 0;
    size_t name_size = strlen(key->name) + 1;
    AUTO(free_view) struct view *view = malloc(sizeof(*view) + name_size);
    if (!view)
        return -ENOMEM;
    *view = (struct view){.owner = views, .key = *key};
    view->key.name = memcpy(view->name, key->name, name_size);
    dataset_ref(key->dataset);
    cred_ref(key->cred);
    AUTO(sample_set_unref) struct sample_set *split = find_split(views, key);
    TRY(maker.make(view, split, maker.context));
    *serial = add(views, TAKE(view));
    return 0;
}

struct view *user_node_cache_hold(struct user_node_cache *views, uint32_t serial)
{
    LOCKED(&views->mutex);
    struct view *view = by_serial(views, serial);
    if (view)
        view->holders++;
    return view;
}

void view_put(struct view *view)
{
    struct user_node_cache *views = view->owner;
    LOCKED(&views->mutex);
    view->holders--;
    if (view->is_retired)
        drop_unless_held(views, view);
}
