/* Manifests, each also planned and read against the sample dataset; and the names of epochs. */
#include "batch/plan_read.h"
#include "epoch/epoch.h"
#include "support.h"

static struct dataset *dataset;
static struct request_ctx ctx;

static void prepare_planning(void)
{
    dataset = open_sample(NULL);
    MUST(error_log_create(&ctx.error_log));
}

static void prepare_text(void)
{
    prepare_planning();
    SEED("cat/1.cls\nlink\t3\t10\r\n#format=raw\n# note\n/shards/b.tar/holes\t65530\t-1\n");
    SEED(UTF8_BOM "#on-error=continue\n#format=tar\n gone \ncat\\1.txt\rshards/a.zip/link\ncat");
    SEED("#select=samples\n#on-error=continue\ncat/1\n "
         "cat\\1.cls\nlink\nshards/b.tar/cat/1.txt\n/cat\n");
    SEED("#version=1\ncat/1.cls\n #version=1 0123456789abcdef\n");
    SEED("#format=raw\0cat/../link\0./shards//b.tar/twin\0shards/a.zip/dog/\xc3\xa9.txt\0");
    SEED("\xff\xfel\0i\0n\0k\0\n\0");
    SEED("\xfe\xff\0{\0\"\0i\0n\0\"\0:\0[\0]\0}");
}

static void prepare_json(void)
{
    prepare_planning();
    SEED("{\"in\": [{\"objname\": \"shards/b.tar\", \"archpath\": \"cat/1.txt\", \"start\": 1, "
         "\"length\": 16}, {\"objname\": \"link\", \"bucket\": \"" SAMPLE "\", \"provider\": "
         "\"ais\", \"opaque\": \"AA==\"}], \"mime\": \".tar\", \"onob\": true, \"strm\": true}");
    SEED(
        "{\"action\": \"x\", \"value\": {\"in\": [{\"objname\": \"\\u00e9\", \"length\": -1}], "
        "\"mime\": \".zip\", \"coer\": true, \"dataset_version\": 1, \"other\": [null, 1e3, {}]}}");
}

static void prepare_exact(void)
{
    prepare_planning();
    SEED("cat/1.cls\0\0link\0"
         "3\t10\0shards/b.tar/holes\0"
         "0\t-1\0");
    SEED("\0\0");
}

static void use_manifest(const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct manifest_entry *entry = manifest_entry(manifest, i);
        touch(manifest_path(manifest, entry));
        touch(manifest_bucket(manifest, entry));
        touch(manifest_member(manifest, entry));
        REQUIRE(entry->start >= 0 && entry->length >= MANIFEST_TO_END);
    }
    AUTO(plan_unref) struct plan *plan = NULL;
    if (!accepted(plan_build(dataset, manifest, &ctx, &plan, &failure)))
        return;
    REQUIRE(manifest->selects_samples ? plan->count >= manifest_count(manifest)
                                      : plan->count == manifest_count(manifest));
    char start[8192];
    REQUIRE(plan_read(plan, start, sizeof(start), 0, NULL, &failure) ==
            (ssize_t)MIN(sizeof(start), plan->stream_size));
}

static void run_text(struct slice input)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    if (accepted(manifest_parse(input, &manifest, &failure)))
        use_manifest(&manifest);
}

static void run_json(struct slice input)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    struct manifest_request request = {.bucket = slice_of(SAMPLE)};
    if (accepted(manifest_parse_request(input, &request, &manifest, &failure)))
        use_manifest(&manifest);
    buffer_release(&request.echoed);
}

static void run_exact(struct slice input)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    if (accepted(manifest_parse_exact(input, &manifest, &failure)))
        use_manifest(&manifest);
}

static void prepare_epoch(void)
{
    prepare_planning();
    SEED("seed=1,size=100");
    SEED("seed=18446744073709551615,size=2,dir=cat%2Fa,from=mine,rank=1,world=4,even=pad");
    SEED("seed=1,size=3,window=16K,block=2KiB,lanes=2,skip=1,has=txt|.CLS+cls,version=1");
    SEED("seed=2,size=3,window=1G,mix=cat:0.25+shards:3,count=1000,unit=file,rank=0,world=3");
    SEED("seed=3,size=1,items=7:1+4294967295:.000000001,count=4294967295,skip=4294967290");
}

/* A name that is accepted gives an order, whose two ends are read. */
static void run_epoch(struct slice input)
{
    struct epoch_spec spec;
    if (!accepted(epoch_spec_parse(input, &spec, &failure)))
        return;
    const struct epoch_order *order = &spec.order;
    REQUIRE(order->size > 0 && order->rank < order->world);
    REQUIRE(order->lanes * order->block <= order->window && !order->lanes == !order->window);
    REQUIRE(strlen(spec.from.data) == spec.from.size);
    struct sample_filter filter = {.dataset = dataset, .rules = spec.rules};
    struct epoch *epoch;
    if (!accepted(
            epoch_create(&spec, &filter, (struct sample_set_finder){0}, &ctx, &epoch, &failure)))
        return;
    struct epoch_order_file *file;
    MUST(epoch_order_open(epoch, &ctx, &file));
    char data[200];
    uint64_t size = epoch_order_size(epoch);
    size_t count = MIN(size, sizeof(data));
    REQUIRE(epoch_order_read(file, data, sizeof(data), 0, &failure) == (ssize_t)count);
    REQUIRE(epoch_order_read(file, data, sizeof(data), size - count, &failure) == (ssize_t)count);
    epoch_order_close(file);
    epoch_free(epoch);
}

const struct target manifest_targets[] = {
    {"manifest-text", prepare_text, run_text},
    {"manifest-json", prepare_json, run_json},
    {"manifest-exact", prepare_exact, run_exact},
    {"epoch-name", prepare_epoch, run_epoch},
    {0},
};
