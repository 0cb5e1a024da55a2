/* TLS 1.3 on a non-blocking socket, for both ends.
 *
 * OpenSSL is loaded when the first context is made, because linking it would triple the start-up
 * time of every local client. A context outlives its sessions. One thread at a time. */
#ifndef TASKLOOM_PROTO_TLS_H
#define TASKLOOM_PROTO_TLS_H

#include "base/buffer.h"
#include "base/error.h"

#include <sys/types.h>

struct tls_context;
struct tls;

/* From PEM files: the certificate with any chain after it, and its key. */
struct tls_context *tls_context_for_server(const char *certificate_path, const char *key_path,
                                           struct error *error);
/* Trusts only a server that has exactly this PEM certificate. */
struct tls_context *tls_context_for_client(struct span certificate, struct error *error);
void tls_context_destroy(struct tls_context *context);

/* Borrows the socket. A server's handshake happens within its first reads. */
struct tls *tls_create(struct tls_context *context, int fd, struct error *error);
void tls_destroy(struct tls *tls);

/* Advances a client's handshake: 0 when it is done, -1 when it has failed, else the poll(2) event
 * to wait for. */
int tls_handshake(struct tls *tls, struct error *error);

/* As read(2) and write(2). After EAGAIN, a write must be repeated with at least the same bytes. */
ssize_t tls_read(struct tls *tls, void *data, size_t size);
ssize_t tls_write(struct tls *tls, const void *data, size_t size);

/* Bytes have left the socket that tls_read() has yet to return. */
bool tls_has_pending(const struct tls *tls);
/* The last read is stuck until the socket can be written. */
bool tls_read_needs_write(const struct tls *tls);

#endif
