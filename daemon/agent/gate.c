#include "agent/gate.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "net/listen.h"

static void recall(struct gate *gate, const char *path)
{
    struct buffer bytes = {0};
    if (io_read_file(path, sizeof gate->kept, &bytes, NULL) && bytes.size == sizeof gate->kept) {
        memcpy(&gate->kept, bytes.data, sizeof gate->kept);
    } else {
        arc4random_buf(gate->kept.secret, sizeof gate->kept.secret);
        gate->kept.port = 0;
    }
    buffer_fini(&bytes);
}

static int listen_for_agents(struct gate *gate, struct error *error)
{
    if (!gate->address.port && gate->kept.port) {
        struct address earlier = gate->address;
        earlier.port = (uint16_t)gate->kept.port;
        const int fd = listen_tcp(address_format(&earlier).text, error);
        if (fd >= 0)
            return fd;
        log_warning("agents of earlier allocations won't find this daemon: %s", error->message);
    }
    return listen_tcp(address_format(&gate->address).text, error);
}

/* Returns the listening socket, or -1. */
static int take_port(struct gate *gate, const char *folder, struct error *error)
{
    char *path = mem_printf("%s/gate", folder);
    recall(gate, path);
    int fd = listen_for_agents(gate, error);
    if (fd >= 0) {
        const struct address bound = listen_address(fd);
        gate->address.port = bound.port;
        if (!*bound.host)
            (void)gethostname(gate->address.host, sizeof gate->address.host - 1);
        const bool changed = gate->kept.port != bound.port;
        gate->kept.port = bound.port;
        if (changed && !io_replace_file(path, &gate->kept, sizeof gate->kept, 0600, error))
            io_close(&fd);
    }
    free(path);
    return fd;
}

bool gate_open(struct gate *gate, uv_loop_t *loop, const struct config *config, const char *folder,
               const struct server_events *events, void *context, struct error *error)
{
    if (gate->server)
        return true;
    gate->address = (struct address){0};
    if ((config->agent_listen && !address_parse(config->agent_listen, &gate->address, error)) ||
        !io_make_directories(folder, 0700, error) ||
        (!gate->certificate.tls && !certificate_init(&gate->certificate, config, error)))
        return false;
    const int fd = take_port(gate, folder, error);
    if (fd < 0)
        return error_prefix(error, "cannot listen for agents");
    if (config->agent_address) {
        const uint16_t port = gate->address.port;
        (void)address_parse(config->agent_address, &gate->address, NULL); /* checked when loaded */
        gate->address.port = gate->address.port ? gate->address.port : port;
    }
    gate->server = server_create(loop, config, events, context);
    server_listen(gate->server, fd, gate->certificate.tls);
    return true;
}

void gate_close(struct gate *gate)
{
    if (gate->server)
        server_destroy(gate->server);
    gate->server = NULL;
}

void gate_fini(struct gate *gate)
{
    gate_close(gate);
    certificate_fini(&gate->certificate);
}

struct agent_credential gate_credential(const struct gate *gate, uint64_t allocation, uid_t uid)
{
    struct agent_credential credential = {
        .address = gate->address, .allocation = allocation, .certificate = gate->certificate.pem};
    const uint64_t subject[] = {allocation, uid};
    unsigned char code[AGENT_TOKEN_LENGTH / 2];
    mem_must(HMAC(EVP_sha256(), gate->kept.secret, sizeof gate->kept.secret,
                  (const unsigned char *)subject, sizeof subject, code, NULL));
    for (size_t i = 0; i < sizeof code; i++)
        (void)snprintf(credential.token + 2 * i, 3, "%02x", code[i]);
    return credential;
}

bool gate_admits(const struct gate *gate, uint64_t allocation, uid_t uid, ProtobufCBinaryData token)
{
    const struct agent_credential right = gate_credential(gate, allocation, uid);
    return token.len == AGENT_TOKEN_LENGTH &&
           CRYPTO_memcmp(token.data, right.token, AGENT_TOKEN_LENGTH) == 0;
}
