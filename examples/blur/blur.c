/*
 * A tiled Gaussian blur of greyscale images, with kernels to read and write PGM files' bytes.
 *
 *     cc -O3 -shared -fPIC -o blur.so blur.c -lm
 */
#include <taskloom_kernel.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TILE = 64,
    MAX_RADIUS = 32
};

/* pgm_read(bytes) gives u8[height, width]: a view of the file's own pixels, not a copy. */
static int pgm_read(struct tlk_call *call)
{
    const struct tlk_value *file = &call->in[0];
    char header[64] = "";
    unsigned width = 0, height = 0;
    int length = 0;
    if (file->type == TLK_BYTES)
        memcpy(header, file->data, file->size < sizeof header ? file->size : sizeof header - 1);
    if (sscanf(header, "P5 %6u %6u 255%n", &width, &height, &length) != 2 || length == 0)
        return tlk_fail(call, "wants a binary PGM file with 255 levels and no comments");
    const uint64_t dims[] = {height, width};
    const struct tlk_value image = {.type = TLK_U8, .rank = 2, .dims = dims};
    return tlk_return_view(call, 0, 0, (size_t)length + 1, &image);
}

static int require_image(struct tlk_call *call)
{
    if (call->in[0].type != TLK_U8 || call->in[0].rank != 2)
        return tlk_fail(call, "wants an image: u8[height, width]");
    return TLK_OK;
}

static int pgm_write(struct tlk_call *call)
{
    const struct tlk_value *image = &call->in[0];
    char header[64];
    if (require_image(call))
        return TLK_FAILED;
    const size_t length =
        (size_t)snprintf(header, sizeof header, "P5\n%lu %lu\n255\n", (unsigned long)image->dims[1],
                         (unsigned long)image->dims[0]);
    if (tlk_output_bytes(call, 0, length + image->size))
        return TLK_FAILED;
    memcpy(call->out[0].data, header, length);
    memcpy((char *)call->out[0].data + length, image->data, image->size);
    return TLK_OK;
}

/* blur(image, sigma). infer checks both before anything runs, and build works out the weights. */
static int blur_infer(struct tlk_call *call)
{
    const struct tlk_value *sigma = &call->in[1];
    if (!tlk_is_tensor(sigma) || sigma->rank != 0 ||
        !(tlk_number(sigma, 0) > 0 && 3 * tlk_number(sigma, 0) <= MAX_RADIUS))
        return tlk_fail(call, "sigma must be a number above 0 and at most %d", MAX_RADIUS / 3);
    return require_image(call) || tlk_output_like(call, 0, &call->in[0]);
}

struct filter {
    long radius;
    float weights[2 * MAX_RADIUS + 1];
};

static int blur_build(struct tlk_call *call)
{
    const double sigma = tlk_number(&call->in[1], 0);
    struct filter *filter = call->built = calloc(1, sizeof *filter);
    float total = 0;
    if (!filter)
        return tlk_fail(call, "out of memory");
    filter->radius = lround(ceil(3 * sigma));
    for (long i = -filter->radius; i <= filter->radius; i++)
        total += filter->weights[filter->radius + i] = (float)exp(-0.5 * pow((double)i / sigma, 2));
    for (long i = 0; i <= 2 * filter->radius; i++)
        filter->weights[i] /= total;
    return TLK_OK;
}

static long clamp(long index, long count)
{
    return index < 0 ? 0 : index < count ? index : count - 1;
}

/* Along the rows and then down the columns, while the tile and its margin are in the cache. */
TLK_VECTORISED static void blur_tile(const struct tlk_call *call, long top, long left)
{
    const struct filter *filter = call->built;
    const long height = (long)call->in[0].dims[0], width = (long)call->in[0].dims[1];
    const long radius = filter->radius;
    const uint8_t *in = call->in[0].data;
    uint8_t *out = call->out[0].data;
    float rows[TILE + 2 * MAX_RADIUS][TILE] = {{0}};

    for (long y = 0; y < TILE + 2 * radius; y++) {
        float line[TILE + 2 * MAX_RADIUS] = {0};
        for (long x = 0; x < TILE + 2 * radius; x++)
            line[x] = in[clamp(top + y - radius, height) * width + clamp(left + x - radius, width)];
        for (long i = 0; i <= 2 * radius; i++)
            for (long x = 0; x < TILE; x++)
                rows[y][x] += filter->weights[i] * line[x + i];
    }
    for (long y = 0; y < TILE && top + y < height; y++) {
        float sums[TILE] = {0};
        for (long i = 0; i <= 2 * radius; i++)
            for (long x = 0; x < TILE; x++)
                sums[x] += filter->weights[i] * rows[y + i][x];
        for (long x = 0; x < TILE && left + x < width; x++)
            out[(top + y) * width + left + x] = (uint8_t)(sums[x] + 0.5F);
    }
}

static uint64_t tiles_along(uint64_t length)
{
    return (length + TILE - 1) / TILE;
}

static int blur_tiles(void *argument, uint64_t first, uint64_t end)
{
    const struct tlk_call *call = argument;
    const uint64_t across = tiles_along(call->in[0].dims[1]);
    for (uint64_t tile = first; tile < end; tile++) {
        if (tlk_cancelled(call))
            return TLK_FAILED;
        blur_tile(call, (long)(tile / across * TILE), (long)(tile % across * TILE));
    }
    return TLK_OK;
}

static int blur(struct tlk_call *call)
{
    const uint64_t *dims = call->in[0].dims;
    return tlk_parallel_for(call, tiles_along(dims[0]) * tiles_along(dims[1]), 4, blur_tiles, call);
}

TLK_PLUGIN({.name = "pgm_read",
            .run = pgm_read,
            .min_inputs = 1,
            .max_inputs = 1,
            .outputs = 1,
            .flags = TLK_VIEW},
           {.name = "pgm_write", .run = pgm_write, .min_inputs = 1, .max_inputs = 1, .outputs = 1},
           {.name = "blur",
            .run = blur,
            .min_inputs = 2,
            .max_inputs = 2,
            .outputs = 1,
            .infer = blur_infer,
            .infer_reads = 1 << 1,
            .build = blur_build,
            .unbuild = free})
