#include "../support.h"

#include "base/file.h"
#include "base/memory_limit.h"

#define OTHER_MOUNT "22 1 8:1 / . rw shared:1 - ext4 /dev/vda rw\n"
#define VERSION_1_UNLIMITED "9223372036854771712\n"

static void put(const char *directory, const char *name, const char *text)
{
    ck_assert_int_eq(file_make_directories(directory, 0700), 0);
    AUTO(free) char *path = file_join(directory, name);
    write_file(path, text, strlen(text));
}

static uint64_t limit_for(const char *membership, const char *mounts)
{
    put(".", "cgroup", membership);
    put(".", "mountinfo", mounts);
    return memory_limit_of_cgroups("cgroup", "mountinfo");
}

START_TEST(version_2_gives_the_tightest_limit_on_the_way_up)
{
    const char *mounts = OTHER_MOUNT "30 22 0:26 / v2 rw shared:4 master:1 - cgroup2 cgroup2 rw\n";
    put("v2/slurm", "memory.max", "9000\n");
    put("v2/slurm/job:1", "memory.max", "5000\n");
    put("v2/slurm/job:1/step", "memory.max", "max\n");
    put("v2/slurm/job:1/step/below", "memory.max", "10\n");
    put("v2/slurm/other", "memory.max", "20\n");
    ck_assert_uint_eq(limit_for("0::/slurm/job:1/step\n", mounts), 5000);
    put("v2/slurm", "memory.high", "4000\n");
    ck_assert_uint_eq(limit_for("0::/slurm/job:1/step\n", mounts), 4000);
    ck_assert_uint_eq(limit_for("0::/\n", mounts), UINT64_MAX);
    put("v2", "memory.max", "3000\n");
    ck_assert_uint_eq(limit_for("0::/\n", mounts), 3000);
}

START_TEST(version_1_is_found_among_other_hierarchies)
{
    const char *groups = "5:cpu:/elsewhere\n4:blkio,memory:/a/b\n1:name=systemd:/elsewhere\n0::/\n";
    const char *mounts = OTHER_MOUNT "31 22 0:27 / cpu rw - cgroup cgroup rw,cpu\n"
                                     "32 22 0:28 / v\\0401 rw - cgroup cgroup rw,blkio,memory\n"
                                     "33 22 0:29 / unified rw - cgroup2 cgroup2 rw\n";
    put("cpu/a", "memory.limit_in_bytes", "10\n");
    put("v 1/elsewhere", "memory.limit_in_bytes", "20\n");
    put("v 1", "memory.limit_in_bytes", VERSION_1_UNLIMITED);
    put("v 1/a", "memory.limit_in_bytes", "5000\n");
    put("v 1/a/b", "memory.limit_in_bytes", VERSION_1_UNLIMITED);
    ck_assert_uint_eq(limit_for(groups, mounts), 5000);
}

START_TEST(a_container_sees_the_tree_from_its_own_group)
{
    const char *mounts = "32 22 0:28 /docker/x v1 ro - cgroup cgroup rw,memory\n";
    put("v1", "memory.limit_in_bytes", "7000\n");
    put("v1/inner", "memory.limit_in_bytes", "6000\n");
    ck_assert_uint_eq(limit_for("4:memory:/docker/x\n", mounts), 7000);
    ck_assert_uint_eq(limit_for("4:memory:/docker/x/inner\n", mounts), 6000);
    ck_assert_uint_eq(limit_for("4:memory:/docker/xy\n", mounts), UINT64_MAX);
    put("v1", "memory.stat", "rss 1\nhierarchical_memory_limit 2000\nhierarchical_memsw_limit 9\n");
    ck_assert_uint_eq(limit_for("4:memory:/docker/x\n", mounts), 2000);
}

START_TEST(what_cannot_be_read_sets_no_limit)
{
    ck_assert_uint_eq(memory_limit_of_cgroups("absent", "absent"), UINT64_MAX);
    put("v2", "memory.max", "-1\n");
    const char *mounts =
        "\n-\n1 2\n30 22 0:26 / v2 rw - cgroup2 none rw\n1 1 0:1 \\ \\0 rw - cgroup2";
    ck_assert_uint_eq(limit_for("nonsense\n\n0::/gone\n", mounts), UINT64_MAX);
}

TEST_CASE(memory_limit, version_2_gives_the_tightest_limit_on_the_way_up,
          version_1_is_found_among_other_hierarchies, a_container_sees_the_tree_from_its_own_group,
          what_cannot_be_read_sets_no_limit)
