#include "httpc/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "base/cleanup.h"

DEFINE_CLEANUP(struct addrinfo, freeaddrinfo)

static bool split(struct slice text, struct slice *host, int64_t *port)
{
    const char *colon = text.size > 0 ? memrchr(text.data, ':', text.size) : NULL;
    if (!colon)
        return false;
    *host = slice_first(text, (size_t)(colon - text.data));
    if (!slice_to_integer(slice_after(text, host->size + 1), port) || *port < 0 ||
        *port > UINT16_MAX)
        return false;
    if (slice_ends_with_any_case(*host, "]") && slice_skip(host, "["))
        host->size--;
    else if (slice_contains(*host, ':'))
        return false;
    return host->size > 0 && host->size < NI_MAXHOST && !slice_contains(*host, '/') &&
           !slice_contains(*host, '@');
}

int address_resolve(struct slice text, struct buffer *addresses, struct error *error)
{
    struct slice host;
    int64_t port;
    if (!split(text, &host, &port))
        return error_set(error, -EINVAL,
                         "%.*s: expected HOST:PORT, with an IPv6 address in brackets",
                         SLICE_ARG(text));
    char name[NI_MAXHOST];
    char service[8];
    snprintf(name, sizeof(name), "%.*s", SLICE_ARG(host));
    snprintf(service, sizeof(service), "%u", (uint16_t)port);
    AUTO(freeaddrinfo) struct addrinfo *found = NULL;
    int result = getaddrinfo(name, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result != 0)
        return error_set(error, -EHOSTUNREACH, "%s: %s", name, gai_strerror(result));
    int family = AF_INET6;
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        family = each->ai_family == AF_INET ? AF_INET : family;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        union socket_address address = {0};
        if (each->ai_family != family)
            continue;
        memcpy(&address, each->ai_addr, each->ai_addrlen);
        if (buffer_append(addresses, &address, sizeof(address)) < 0)
            return error_no_memory(error);
    }
    return 0;
}

static bool is_v4(const union socket_address *address)
{
    return address->any.sa_family == AF_INET;
}

in_port_t address_port(const union socket_address *address)
{
    return ntohs(is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

struct address_text address_format(const union socket_address *address)
{
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address->any.sa_family,
              is_v4(address) ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, host,
              sizeof(host));
    struct address_text formatted;
    snprintf(formatted.text, sizeof(formatted.text), is_v4(address) ? "%s:%u" : "[%s]:%u", host,
             address_port(address));
    return formatted;
}

socklen_t address_size(const union socket_address *address)
{
    return is_v4(address) ? sizeof(address->v4) : sizeof(address->v6);
}

bool address_is_loopback(const union socket_address *address)
{
    return is_v4(address) ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                          : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

/* Only an address of this machine can be bound. */
static bool is_here(union socket_address address)
{
    *(is_v4(&address) ? &address.v4.sin_port : &address.v6.sin6_port) = 0;
    AUTO(close) int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && bind(fd, &address.any, address_size(&address)) == 0;
}

bool address_reaches(const union socket_address *address, const union socket_address *listening)
{
    bool takes_any = is_v4(listening) ? listening->v4.sin_addr.s_addr == INADDR_ANY
                                      : IN6_IS_ADDR_UNSPECIFIED(&listening->v6.sin6_addr);
    if (!takes_any)
        return strcmp(address_format(address).text, address_format(listening).text) == 0;
    return address_port(address) == address_port(listening) &&
           (is_v4(address) || !is_v4(listening)) && is_here(*address);
}
