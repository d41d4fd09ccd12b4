/* `HOST:PORT`, where HOST is a name, an IPv4 address, or an IPv6 address in brackets. */
#pragma once

#include <netinet/in.h>

#include "base/buffer.h"
#include "base/error.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct address_text {
    char text[INET6_ADDRSTRLEN + 8];
};

/* Gives a union socket_address for each, and only the IPv4 ones if there are any, so that a host
 * counts once. Fails with -EINVAL if it is malformed, and -EHOSTUNREACH if the name does not
 * resolve. */
int address_resolve(struct slice text, struct buffer *addresses, struct error *error);

struct address_text address_format(const union socket_address *address);
in_port_t address_port(const union socket_address *address);
socklen_t address_size(const union socket_address *address);

bool address_is_loopback(const union socket_address *address);

/* Whether a connection to `address` would reach a socket that listens at `listening`. */
bool address_reaches(const union socket_address *address, const union socket_address *listening);
