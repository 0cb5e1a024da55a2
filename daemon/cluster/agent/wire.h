/* Commands and outcomes as they cross the network, and the credential that lets an agent in. */
#ifndef TASKLOOM_CLUSTER_AGENT_WIRE_H
#define TASKLOOM_CLUSTER_AGENT_WIRE_H

#include "base/macros.h"
#include "proto/address.h"
#include "proto/agent.pb-c.h"
#include "proto/frame.h"
#include "runner/shared/attempt.h"

enum {
    AGENT_PROTOCOL_VERSION = 1,
    AGENT_TOKEN_LENGTH = 64,
    AGENT_REPORT_CHUNK = 64 << 10, /* of each stream: the daemon holds one for every busy slot */
    AGENT_INPUT_LIMIT = 256 << 20, /* standard input travels in one frame */
};

static inline struct frame_header agent_frame(Wire__AgentVerb verb)
{
    return (struct frame_header){.id = 1, .verb = (uint16_t)verb};
}

static inline ProtobufCBinaryData agent_bytes(const void *data, size_t size)
{
    return (ProtobufCBinaryData){.len = size, .data = unconst(data)};
}

static inline struct runner_strings agent_strings(ProtobufCBinaryData bytes)
{
    return (struct runner_strings){(const char *)bytes.data, bytes.len};
}

/* A deep copy, as if unpacked; NULL without memory. */
void *agent_copy_message(const ProtobufCMessage *message);
/* Copies as much as fits, with a NUL. */
void agent_text(char *text, size_t size, ProtobufCBinaryData bytes);

/* A message and the arrays that it points to. It borrows the command's strings. */
struct agent_start {
    Wire__AgentStart message;
    uint64_t limits[2 * RUNNER_LIMIT_COUNT];
    uint32_t cores[64 * RUNNER_CPU_WORDS];
};

void agent_start_encode(struct agent_start *start, const struct runner_command *command,
                        uint64_t ticket);
struct runner_traits agent_traits_decode(const Wire__AgentStart *start);

/* The message borrows the outcome's text. Of the logs, only the checksums travel. */
Wire__AgentOutcome agent_outcome_encode(const struct runner_outcome *outcome);
bool agent_outcome_decode(struct runner_outcome *outcome, const Wire__AgentOutcome *message);

/* As text: a line each for the address, the allocation and the token, then the certificate. */
struct agent_credential {
    struct address address;
    uint64_t allocation;
    char token[AGENT_TOKEN_LENGTH + 1];
    const char *certificate; /* PEM, borrowed */
};

void agent_credential_write(const struct agent_credential *credential, struct buffer *text);
bool agent_credential_read(struct agent_credential *credential, const char *text,
                           struct error *error);

#endif
