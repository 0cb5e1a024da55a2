#include "value/value.h"
#include "support/suite.h"
#include "value/box.h"
#include "value/convert.h"
#include "value/memfd.h"
#include "value/npy.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct error error;

static struct value text(const char *characters)
{
    struct value value;
    assert_succeeds(value_from_bytes(&value, characters, strlen(characters), &error));
    return value;
}

static void assert_text(const struct value *value, const char *expected)
{
    struct buffer shown = {0};
    const struct value_view view = value_view_of(value);
    ck_assert(view_append_text(&shown, &view));
    ck_assert_str_eq(buffer_text(&shown), expected);
    buffer_fini(&shown);
}

static void count_release(void *count)
{
    ++*(int *)count;
}

START_TEST(scalars_live_inside_the_value)
{
    const float half = 0.5F;
    const struct value_view view = view_of_scalar(VALUE_F32, &half);
    struct value value;
    assert_succeeds(value_from_view(&value, &view, &error));
    ck_assert_uint_eq(sizeof value, 16);
    ck_assert(!value.boxed && value.as.f32 == half);
    ck_assert_uint_eq(value_view_of(&(struct value){0}).size, 0);
}

START_TEST(storage_is_released_once_after_its_last_view)
{
    int released = 0;
    const int32_t numbers[] = {1, 2, 3, 4};
    const uint64_t four = 4, two = 2;
    const struct value_view whole = {VALUE_I32, 1, &four, numbers, sizeof numbers};
    const struct value_view half = {.type = VALUE_I32, .rank = 1, .dims = &two};
    struct value value, part, past;
    assert_succeeds(value_wrap(&value, &whole, count_release, &released, &error));
    assert_succeeds(value_slice(&part, &value, 8, &half, &error));
    assert_fails(value_slice(&past, &value, 12, &half, &error), "is not a part of i32[4]");
    value_release(&value);
    value_release(&value);
    ck_assert_int_eq(released, 0);
    ck_assert_ptr_eq(value_data(&part), numbers + 2);
    value_release(&part);
    ck_assert_int_eq(released, 1);
}

START_TEST(a_shape_that_overflows_is_refused)
{
    const uint64_t dims[] = {UINT64_C(1) << 40, 0, UINT64_C(1) << 40};
    struct value value;
    assert_fails(value_create(&value, &(struct value_view){VALUE_F64, 3, dims, NULL, 0}, &error),
                 "too large");
}

START_TEST(false_is_zero_or_text_that_trims_to_nothing_zero_or_false)
{
    const char *texts[] = {"", " \n", "0\n", " false ", "1", "no", "00"};
    bool truth;
    for (size_t i = 0; i < 7; i++) {
        struct value value = text(texts[i]);
        assert_succeeds(value_truth(&value, &truth, &error));
        ck_assert_int_eq(truth, i >= 4);
        value_release(&value);
    }
    const struct value zero = value_f64(0), half = value_f64(0.5);
    ck_assert(value_truth(&zero, &truth, &error) && !truth);
    ck_assert(value_truth(&half, &truth, &error) && truth);
    assert_fails(value_truth(&(struct value){0}, &truth, &error), "not none");
    assert_fails(value_integer(&half, &(int64_t){0}, &error), "whole number, not 0.5");
}

START_TEST(sweeps_join_bytes_and_stack_tensors)
{
    struct value parts[] = {text("ab"), {.type = VALUE_NONE}, text("c")}, joined, rows[2], row;
    assert_succeeds(value_join(&joined, parts, 3, &error));
    assert_text(&joined, "abc");
    value_release(&joined);

    const struct value numbers[] = {value_i64(1), value_f64(2.5)};
    assert_succeeds(value_join(&rows[0], numbers, 2, &error));
    rows[1] = value_retain(rows[0]);
    assert_succeeds(value_join(&joined, rows, 2, &error));
    ck_assert_str_eq(shape_describe((struct value_view[]){value_view_of(&joined)}).text,
                     "f64[2, 2]");
    size_t cursor = 1;
    assert_succeeds(value_items_next(&joined, &cursor, &row, &error));
    ck_assert(((double *)value_data(&row))[0] == 1 && ((double *)value_data(&row))[1] == 2.5);
    value_release(&joined);
    value_release(&row);

    assert_fails(value_join(&joined, (struct value[]){parts[0], rows[0]}, 2, &error),
                 "can't join bytes and f64[2]");
    value_release_all(parts, 3);
    value_release_all(rows, 2);
}

START_TEST(lists_are_lines_as_editors_save_them)
{
    struct value list = text("\xEF\xBB\xBF"
                             "007\r\n\r\nb c\nlast"),
                 item;
    const char *expected[] = {"007", "b c", "last"};
    uint64_t count;
    size_t cursor = 0;
    assert_succeeds(value_items_count(&list, &count, &error));
    ck_assert_uint_eq(count, 3);
    for (int i = 0; i < 3; i++) {
        assert_succeeds(value_items_next(&list, &cursor, &item, &error));
        assert_text(&item, expected[i]);
        value_release(&item);
    }
    value_release(&list);
}

START_TEST(numbers_convert_unless_they_do_not_fit)
{
    int64_t wide;
    uint8_t narrow;
    ck_assert(convert_numbers(VALUE_I64, &wide, VALUE_F64, &(double){-2.9}, 1) && wide == -2);
    ck_assert(convert_numbers(VALUE_BOOL, &narrow, VALUE_F32, &(float){0.1F}, 1) && narrow == 1);
    ck_assert(!convert_numbers(VALUE_I64, &wide, VALUE_F64, &(double){0x1p63}, 1));
    ck_assert(!convert_numbers(VALUE_I64, &wide, VALUE_F64, &(double){NAN}, 1));
    ck_assert(!convert_numbers(VALUE_U8, &narrow, VALUE_I32, &(int32_t){256}, 1));
}

START_TEST(a_sealed_memfd_is_mapped_and_passed_on_uncopied)
{
    struct memfd memfd;
    struct value value;
    const struct value_view shape = view_of_bytes(NULL, 1 << 20);
    assert_succeeds(memfd_init(&memfd, shape.size, &error));
    memcpy(memfd.data, "shared", sizeof "shared");
    assert_fails(value_map_memfd(&value, memfd.fd, &shape, &error), "sealed");
    assert_succeeds(memfd_seal(&memfd, &error));
    ck_assert_str_eq(memfd.data, "shared");
    ck_assert_int_lt(pwrite(memfd.fd, "x", 1, 0), 0);
    const struct value_view longer = view_of_bytes(NULL, shape.size + 1);
    assert_fails(value_map_memfd(&value, memfd.fd, &longer, &error), "shorter");
    assert_succeeds(value_map_memfd(&value, memfd.fd, &shape, &error));
    memfd_fini(&memfd);

    uint64_t copied = 0;
    ck_assert_str_eq(value_data(&value), "shared");
    ck_assert_int_ge(value_share(&value, &copied, &error), 0);
    ck_assert_uint_eq(copied, 0);
    value_release(&value);
    value = text("heap");
    ck_assert_int_ge(value_share(&value, &copied, &error), 0);
    ck_assert_uint_eq(copied, 4);
    value_release(&value);
}

START_TEST(files_are_read_or_mapped_from_any_offset)
{
    const int fd = open(suite_directory(), O_TMPFILE | O_RDWR, 0600);
    ck_assert_int_eq(pwrite(fd, "here", 4, 5000), 4);
    ck_assert_int_eq(ftruncate(fd, 1 << 20), 0);
    struct value value;
    for (size_t size = 4; size < 1 << 20; size *= 256) {
        const struct value_view shape = view_of_bytes(NULL, size);
        assert_succeeds(value_map_file(&value, fd, 5000, &shape, &error));
        ck_assert_mem_eq(value_data(&value), "here", 4);
        value_release(&value);
    }
    const struct value_view all = view_of_bytes(NULL, 1 << 20);
    assert_fails(value_map_file(&value, fd, 1, &all, &error), "shorter");
}

START_TEST(npy_round_trips_and_survives_damage)
{
    const float numbers[] = {1, 2, 3, 4, 5, 6};
    const struct value_view view = {VALUE_F32, 2, (uint64_t[]){2, 3}, numbers, sizeof numbers};
    struct buffer file = {0};
    struct npy npy;
    float out[256];
    assert_succeeds(npy_append_header(&file, &view, &error));
    ck_assert_uint_eq(file.size % 64, 0);
    buffer_append(&file, numbers, sizeof numbers);
    assert_succeeds(npy_parse(&npy, file.data, file.size, &error));
    ck_assert_str_eq(shape_describe(&npy.view).text, "f32[2, 3]");
    assert_succeeds(npy_read(&npy, file.data, out, &error));
    ck_assert_mem_eq(out, numbers, sizeof numbers);
    for (size_t size = 0; size < file.size; size++)
        assert_quietly(!npy_parse(&npy, file.data, size, &error));

    uint64_t seed = suite_seed();
    for (int round = 0; round < 20000; round++) {
        char *damaged = memcpy(malloc(file.size), file.data, file.size);
        damaged[random_below(&seed, 72)] = "0189(),'\"{}:<>fiub\xff"[random_below(&seed, 20)];
        if (npy_parse(&npy, damaged, file.size, &error)) {
            assert_quietly(npy.view.size <= 4 * file.size);
            (void)npy_read(&npy, damaged, out, &error);
        }
        free(damaged);
    }
    buffer_fini(&file);
}

SUITE(scalars_live_inside_the_value, storage_is_released_once_after_its_last_view,
      a_shape_that_overflows_is_refused, false_is_zero_or_text_that_trims_to_nothing_zero_or_false,
      sweeps_join_bytes_and_stack_tensors, lists_are_lines_as_editors_save_them,
      numbers_convert_unless_they_do_not_fit, a_sealed_memfd_is_mapped_and_passed_on_uncopied,
      files_are_read_or_mapped_from_any_offset, npy_round_trips_and_survives_damage)
