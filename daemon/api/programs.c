#include "api/programs.h"

void compile_request(struct compiler *compiler, struct request *request, bool pack,
                     compiled_fn *done, void *data)
{
    struct program *program = request_take_program(request);
    if (!program) {
        struct error error;
        error_format(&error, ERROR_INVALID, "no graph came with the request");
        done(data, NULL, &error);
        return;
    }
    const struct compile_order order = {
        .owner = request_peer(request)->uid, .program = program, .pack = pack};
    compile_program(compiler, &order, done, data);
    program_fini(program);
    free(program);
}
