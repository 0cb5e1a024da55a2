/*
 * Where agents come in: the daemon's port, and the tokens that open it. Both stay the same from one
 * daemon to the next, as an agent can't be told of a change. Loop thread only.
 */
#ifndef TASKLOOM_CLUSTER_REMOTE_PORT_H
#define TASKLOOM_CLUSTER_REMOTE_PORT_H

#include "cluster/agent/wire.h"
#include "net/certificate.h"
#include "net/server.h"

struct agent_port {
    struct server *server; /* NULL while it is closed */
    struct certificate certificate;
    struct address address; /* as agents are told */
    struct {
        uint8_t secret[32]; /* from which each allocation's token is derived */
        uint32_t port;
    } kept;
};

/* Waits for the disk the first time. `folder` is made if need be. */
bool agent_port_open(struct agent_port *port, uv_loop_t *loop, const struct config *config,
                     const char *folder, const struct server_events *events, void *context,
                     struct error *error);

/* Closes every connection. */
void agent_port_close(struct agent_port *port);
void agent_port_fini(struct agent_port *port);

struct agent_credential agent_port_credential(const struct agent_port *port, uint64_t allocation,
                                              uid_t uid);
bool agent_port_admits(const struct agent_port *port, uint64_t allocation, uid_t uid,
                       ProtobufCBinaryData token);

#endif
