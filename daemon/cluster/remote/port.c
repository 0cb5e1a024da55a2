#include "cluster/remote/port.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hex.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "net/listen.h"

static void recall(struct agent_port *port, const char *path)
{
    struct buffer bytes = {0};
    if (io_read_file(path, sizeof port->kept, &bytes, NULL) && bytes.size == sizeof port->kept) {
        memcpy(&port->kept, bytes.data, sizeof port->kept);
    } else {
        arc4random_buf(port->kept.secret, sizeof port->kept.secret);
        port->kept.port = 0;
    }
    buffer_fini(&bytes);
}

static int listen_for_agents(struct agent_port *port, struct error *error)
{
    if (!port->address.port && port->kept.port) {
        struct address earlier = port->address;
        earlier.port = (uint16_t)port->kept.port;
        const int fd = listen_tcp(address_format(&earlier).text, error);
        if (fd >= 0)
            return fd;
        log_warning("agents of earlier allocations won't find this daemon: %s", error->message);
    }
    return listen_tcp(address_format(&port->address).text, error);
}

/* Returns the listening socket, or -1. */
static int take_port(struct agent_port *port, const char *folder, struct error *error)
{
    char *path = mem_printf("%s/entrance", folder);
    recall(port, path);
    int fd = listen_for_agents(port, error);
    if (fd >= 0) {
        const struct address bound = listen_address(fd);
        port->address.port = bound.port;
        if (!*bound.host)
            (void)gethostname(port->address.host, sizeof port->address.host - 1);
        const bool changed = port->kept.port != bound.port;
        port->kept.port = bound.port;
        if (changed && !io_replace_file(path, &port->kept, sizeof port->kept, 0600, error))
            io_close(&fd);
    }
    free(path);
    return fd;
}

bool agent_port_open(struct agent_port *port, uv_loop_t *loop, const struct config *config,
                     const char *folder, const struct server_events *events, void *context,
                     struct error *error)
{
    if (port->server)
        return true;
    port->address = (struct address){0};
    if ((config->agent_listen && !address_parse(config->agent_listen, &port->address, error)) ||
        !io_make_directories(folder, 0700, error) ||
        (!port->certificate.tls && !certificate_init(&port->certificate, config, error)))
        return false;
    const int fd = take_port(port, folder, error);
    if (fd < 0)
        return error_prefix(error, "cannot listen for agents");
    if (config->agent_address) {
        const uint16_t bound = port->address.port;
        (void)address_parse(config->agent_address, &port->address, NULL); /* checked when loaded */
        port->address.port = port->address.port ? port->address.port : bound;
    }
    port->server = server_create(loop, config, events, context);
    server_listen(port->server, fd, port->certificate.tls);
    return true;
}

void agent_port_close(struct agent_port *port)
{
    if (port->server)
        server_destroy(port->server);
    port->server = NULL;
}

void agent_port_fini(struct agent_port *port)
{
    agent_port_close(port);
    certificate_fini(&port->certificate);
}

struct agent_credential agent_port_credential(const struct agent_port *port, uint64_t allocation,
                                              uid_t uid)
{
    struct agent_credential credential = {
        .address = port->address, .allocation = allocation, .certificate = port->certificate.pem};
    const uint64_t subject[] = {allocation, uid};
    unsigned char code[AGENT_TOKEN_LENGTH / 2];
    mem_must(HMAC(EVP_sha256(), port->kept.secret, sizeof port->kept.secret,
                  (const unsigned char *)subject, sizeof subject, code, NULL));
    hex_write(credential.token, code, sizeof code);
    return credential;
}

bool agent_port_admits(const struct agent_port *port, uint64_t allocation, uid_t uid,
                       ProtobufCBinaryData token)
{
    const struct agent_credential right = agent_port_credential(port, allocation, uid);
    return token.len == AGENT_TOKEN_LENGTH &&
           CRYPTO_memcmp(token.data, right.token, AGENT_TOKEN_LENGTH) == 0;
}
