/* The daemon's TLS identity. These calls block, and are for the start. */
#ifndef TASKLOOM_NET_CERTIFICATE_H
#define TASKLOOM_NET_CERTIFICATE_H

#include "config/config.h"

struct certificate {
    struct tls_context *tls;
    char *pem; /* the daemon's own certificate alone, for connection files */
};

/* Loads the configured certificate. With none, it uses tls.pem in the state directory, and makes
 * that first if need be: a P-256 key, and a certificate for the name "taskloom" signed with it. */
bool certificate_init(struct certificate *certificate, const struct config *config,
                      struct error *error);
void certificate_fini(struct certificate *certificate);

#endif
