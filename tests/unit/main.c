#include <check.h>
#include <stdlib.h>

#define FOR_EACH_CASE(apply)                                                                       \
    apply(path) apply(sorter) apply(text) apply(braces) apply(reader) apply(builder) apply(damage) \
        apply(tar_fields) apply(manifest) apply(plan) apply(fetching) apply(key_table)             \
            apply(leaves) apply(disk) apply(url) apply(catalogue) apply(peer_format)               \
                apply(scatter) apply(guard) apply(memory_limit) apply(verdict) apply(pacing)

#define DECLARE(name) TCase *name##_tests(void);
#define ADD(name) suite_add_tcase(suite, name##_tests());

FOR_EACH_CASE(DECLARE)

int main(void)
{
    Suite *suite = suite_create("batchfs");
    FOR_EACH_CASE(ADD)
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner) > 0 || srunner_ntests_run(runner) == 0;
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
