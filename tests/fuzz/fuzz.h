/* What the libFuzzer targets share. */
#ifndef TASKLOOM_TESTS_FUZZ_FUZZ_H
#define TASKLOOM_TESTS_FUZZ_FUZZ_H

#include "base/io.h"

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Every refusal has a code and says something. */
static inline void check_refusal(const struct error *error)
{
    assert(error->code > ERROR_NONE && error->code < ERROR_CODE_COUNT && error->message[0]);
}

#endif
