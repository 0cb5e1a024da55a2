/*
 * BLIS 0.9 knows processors by model, and gives one that is newer than itself plain C loops, which
 * are five times slower. Its AVX-512 routines suit any that has those instructions, and the
 * environment is the only way to ask for them.
 */
#include <stdio.h>
#include <stdlib.h>

#if defined(__x86_64__) && __has_include(<blis.h>)
#include <blis.h>
#endif

#ifdef BLIS_CONFIG_SKX
__attribute__((constructor)) static void choose_routines(void)
{
    char choice[16];
    (void)snprintf(choice, sizeof choice, "%d", BLIS_ARCH_SKX);
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        (void)setenv("BLIS_ARCH_TYPE", choice, 0);
}
#endif
