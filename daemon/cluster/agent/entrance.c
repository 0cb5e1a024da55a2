#include "cluster/agent/entrance.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hex.h"
#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "net/listen.h"

static void recall(struct entrance *entrance, const char *path)
{
    struct buffer bytes = {0};
    if (io_read_file(path, sizeof entrance->kept, &bytes, NULL) &&
        bytes.size == sizeof entrance->kept) {
        memcpy(&entrance->kept, bytes.data, sizeof entrance->kept);
    } else {
        arc4random_buf(entrance->kept.secret, sizeof entrance->kept.secret);
        entrance->kept.port = 0;
    }
    buffer_fini(&bytes);
}

static int listen_for_agents(struct entrance *entrance, struct error *error)
{
    if (!entrance->address.port && entrance->kept.port) {
        struct address earlier = entrance->address;
        earlier.port = (uint16_t)entrance->kept.port;
        const int fd = listen_tcp(address_format(&earlier).text, error);
        if (fd >= 0)
            return fd;
        log_warning("agents of earlier allocations won't find this daemon: %s", error->message);
    }
    return listen_tcp(address_format(&entrance->address).text, error);
}

/* Returns the listening socket, or -1. */
static int take_port(struct entrance *entrance, const char *folder, struct error *error)
{
    char *path = mem_printf("%s/entrance", folder);
    recall(entrance, path);
    int fd = listen_for_agents(entrance, error);
    if (fd >= 0) {
        const struct address bound = listen_address(fd);
        entrance->address.port = bound.port;
        if (!*bound.host)
            (void)gethostname(entrance->address.host, sizeof entrance->address.host - 1);
        const bool changed = entrance->kept.port != bound.port;
        entrance->kept.port = bound.port;
        if (changed && !io_replace_file(path, &entrance->kept, sizeof entrance->kept, 0600, error))
            io_close(&fd);
    }
    free(path);
    return fd;
}

bool entrance_open(struct entrance *entrance, uv_loop_t *loop, const struct config *config,
                   const char *folder, const struct server_events *events, void *context,
                   struct error *error)
{
    if (entrance->server)
        return true;
    entrance->address = (struct address){0};
    if ((config->agent_listen && !address_parse(config->agent_listen, &entrance->address, error)) ||
        !io_make_directories(folder, 0700, error) ||
        (!entrance->certificate.tls && !certificate_init(&entrance->certificate, config, error)))
        return false;
    const int fd = take_port(entrance, folder, error);
    if (fd < 0)
        return error_prefix(error, "cannot listen for agents");
    if (config->agent_address) {
        const uint16_t port = entrance->address.port;
        (void)address_parse(config->agent_address, &entrance->address,
                            NULL); /* checked when loaded */
        entrance->address.port = entrance->address.port ? entrance->address.port : port;
    }
    entrance->server = server_create(loop, config, events, context);
    server_listen(entrance->server, fd, entrance->certificate.tls);
    return true;
}

void entrance_close(struct entrance *entrance)
{
    if (entrance->server)
        server_destroy(entrance->server);
    entrance->server = NULL;
}

void entrance_fini(struct entrance *entrance)
{
    entrance_close(entrance);
    certificate_fini(&entrance->certificate);
}

struct agent_credential entrance_credential(const struct entrance *entrance, uint64_t allocation,
                                            uid_t uid)
{
    struct agent_credential credential = {.address = entrance->address,
                                          .allocation = allocation,
                                          .certificate = entrance->certificate.pem};
    const uint64_t subject[] = {allocation, uid};
    unsigned char code[AGENT_TOKEN_LENGTH / 2];
    mem_must(HMAC(EVP_sha256(), entrance->kept.secret, sizeof entrance->kept.secret,
                  (const unsigned char *)subject, sizeof subject, code, NULL));
    hex_write(credential.token, code, sizeof code);
    return credential;
}

bool entrance_admits(const struct entrance *entrance, uint64_t allocation, uid_t uid,
                     ProtobufCBinaryData token)
{
    const struct agent_credential right = entrance_credential(entrance, allocation, uid);
    return token.len == AGENT_TOKEN_LENGTH &&
           CRYPTO_memcmp(token.data, right.token, AGENT_TOKEN_LENGTH) == 0;
}
