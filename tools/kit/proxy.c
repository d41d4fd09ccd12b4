/* bench-proxy: puts a distance between HTTP clients and a server on loopback.
 *
 *     bench-proxy SERVER_PORT DELAY_MS STALL_SHARE STALL_MS SEED
 *
 * Each request is held for DELAY_MS, and a share of them, drawn from SEED, for STALL_MS more.
 * Replies are spliced through with no limit on their rate. Nothing is parsed: HTTP/1.1 clients take
 * turns with the server, so a request is what a client sends first, or first after a reply.
 *
 * It prints its port, answers each line of standard input with its counts (requests, stalls, bytes
 * of replies), and exits when that input ends. Each connection has a thread. */

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PIPE_SIZE = 256 << 10
};

struct proxy {
    int listener;
    uint16_t server_port;
    int delay_ms;
    double stall_share;
    int stall_ms;
    uint64_t seed;
    _Atomic uint64_t requests;
    _Atomic uint64_t stalls;
    _Atomic uint64_t reply_bytes;
};

struct link {
    struct proxy *proxy;
    int client;
    int server;
    int pipe[2];
};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* From 0 to 1, by SplitMix64, so that a request's fate depends only on its number. */
static double draw(uint64_t seed, uint64_t request)
{
    uint64_t bits = (seed << 32 ^ request) * 0x9e3779b97f4a7c15 + 0x9e3779b97f4a7c15;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)(bits ^ bits >> 31) / 0x1p64;
}

/* Returns false if the client hung up, be it before the wait or during it. */
static bool hold_request(struct link *link)
{
    struct proxy *proxy = link->proxy;
    struct pollfd hangup = {.fd = link->client, .events = POLLRDHUP};
    bool stalls = draw(proxy->seed, proxy->requests++) < proxy->stall_share;

    proxy->stalls += stalls;
    return poll(&hangup, 1, proxy->delay_ms + (stalls ? proxy->stall_ms : 0)) == 0;
}

/* Moves what is waiting, and returns its size, or 0 if either end is gone. */
static size_t forward(struct link *link, int from, int to)
{
    ssize_t size = splice(from, NULL, link->pipe[1], NULL, PIPE_SIZE, 0);

    for (ssize_t left = size, sent; left > 0; left -= sent) {
        sent = splice(link->pipe[0], NULL, to, NULL, (size_t)left, 0);
        if (sent <= 0)
            return 0;
    }
    return size > 0 ? (size_t)size : 0;
}

static void relay(struct link *link)
{
    struct pollfd ends[] = {{.fd = link->client, .events = POLLIN | POLLRDHUP},
                            {.fd = link->server, .events = POLLIN}};
    bool answered = true;

    while (poll(ends, 2, -1) > 0 && !(ends[0].revents & ~POLLIN)) {
        if (ends[1].revents) {
            size_t size = forward(link, link->server, link->client);

            if (size == 0)
                return;
            link->proxy->reply_bytes += size;
            answered = true;
        }
        if (ends[0].revents) {
            if ((answered && !hold_request(link)) || !forward(link, link->client, link->server))
                return;
            answered = false;
        }
    }
}

static void *serve(void *argument)
{
    struct link *link = argument;
    struct sockaddr_in server = loopback(link->proxy->server_port);
    int on = 1;

    link->server = socket(AF_INET, SOCK_STREAM, 0);
    if (link->server < 0 || pipe(link->pipe) < 0)
        err(1, "a new connection");
    fcntl(link->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
    setsockopt(link->client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(link->server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(link->server, (struct sockaddr *)&server, sizeof(server)) == 0)
        relay(link);
    close(link->client);
    close(link->server);
    close(link->pipe[0]);
    close(link->pipe[1]);
    free(link);
    return NULL;
}

static void start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, argument) != 0)
        errx(1, "cannot start a thread");
    pthread_detach(thread);
}

static void *accept_clients(void *argument)
{
    struct proxy *proxy = argument;

    for (;;) {
        int client = accept(proxy->listener, NULL, NULL);
        struct link *link = malloc(sizeof(*link));

        if (client < 0 || !link)
            err(1, "accepting a connection");
        *link = (struct link){.proxy = proxy, .client = client};
        start_thread(serve, link);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: bench-proxy SERVER_PORT DELAY_MS STALL_SHARE STALL_MS SEED");

    struct proxy proxy = {
        .listener = socket(AF_INET, SOCK_STREAM, 0),
        .server_port = (uint16_t)strtoul(argv[1], NULL, 10),
        .delay_ms = (int)strtol(argv[2], NULL, 10),
        .stall_share = strtod(argv[3], NULL),
        .stall_ms = (int)strtol(argv[4], NULL, 10),
        .seed = strtoull(argv[5], NULL, 10),
    };
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof(address);

    if (bind(proxy.listener, (struct sockaddr *)&address, size) < 0 ||
        listen(proxy.listener, SOMAXCONN) < 0 ||
        getsockname(proxy.listener, (struct sockaddr *)&address, &size) < 0)
        err(1, "listening");
    signal(SIGPIPE, SIG_IGN);
    setlinebuf(stdout);
    printf("%u\n", ntohs(address.sin_port));
    start_thread(accept_clients, &proxy);
    for (int next; (next = getchar()) != EOF;) {
        if (next == '\n')
            printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", proxy.requests, proxy.stalls,
                   proxy.reply_bytes);
    }
    _exit(0); /* The threads still use `proxy`. */
}
