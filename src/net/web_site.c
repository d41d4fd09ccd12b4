#include "base/number.h"
#include "net/site.h"
#include "net/url.h"

struct web_site {
    struct site base;
    char *user;
    char *password;
    char *query;
    char *token;
    char *host;
};

static int web_address(struct site *base, struct request *request, struct attempt *attempt)
{
    const struct web_site *site = (struct web_site *)base;
    AUTO(buffer_release) struct buffer url = {0};
    TRY(buffer_append_string(&url, base->identity));
    if (request->path) {
        TRY(buffer_append_string(&url, "/"));
        TRY(url_append_encoded(&url, request->path, true));
    }
    TRY(url_finish(&url, site->query));
    if (site->user)
        TRY(attempt_set_login(attempt, site->user, site->password ? site->password : ""));
    if (site->token)
        TRY(attempt_add_header(attempt, "Authorization", site->token));
    if (site->host)
        TRY(attempt_connect_to(attempt, site->host));
    return attempt_set_url(attempt, url.data);
}

static void web_free(struct site *base)
{
    struct web_site *site = (struct web_site *)base;
    free(site->user);
    free(site->password);
    free(site->query);
    free(site->token);
    free(site->host);
    free(base->identity);
    free(site);
}

int web_site_create(const struct web_address *address, struct site **site)
{
    static const struct site_operations operations = {.address = web_address, .free = web_free};
    struct web_site *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->base.operations = &operations;
    AUTO(site_free) struct site *owned = &created->base;
    const char *given[] = {address->url,   address->user,  address->password,
                           address->query, address->token, address->host};
    char **kept[] = {&owned->identity, &created->user,  &created->password,
                     &created->query,  &created->token, &created->host};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && !(*kept[i] = strdup(given[i])))
            return -ENOMEM;
    }
    *site = TAKE(owned);
    return 0;
}
