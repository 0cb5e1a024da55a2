/*
 * Where agents come in: the hub's port, and the tokens that open it. Both stay the same from one
 * daemon to the next, as an agent can't be told of a change. Loop thread only.
 */
#ifndef TASKLOOM_CLUSTER_AGENT_ENTRANCE_H
#define TASKLOOM_CLUSTER_AGENT_ENTRANCE_H

#include "cluster/agent/wire.h"
#include "net/certificate.h"
#include "net/server.h"

struct entrance {
    struct server *server; /* NULL while it is closed */
    struct certificate certificate;
    struct address address; /* as agents are told */
    struct {
        uint8_t secret[32]; /* from which each allocation's token is derived */
        uint32_t port;
    } kept;
};

/* Waits for the disk the first time. `folder` is made if need be. */
bool entrance_open(struct entrance *entrance, uv_loop_t *loop, const struct config *config,
                   const char *folder, const struct server_events *events, void *context,
                   struct error *error);

/* Closes every connection. */
void entrance_close(struct entrance *entrance);
void entrance_fini(struct entrance *entrance);

struct agent_credential entrance_credential(const struct entrance *entrance, uint64_t allocation,
                                            uid_t uid);
bool entrance_admits(const struct entrance *entrance, uint64_t allocation, uid_t uid,
                     ProtobufCBinaryData token);

#endif
