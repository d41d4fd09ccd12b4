#include "catalog/editor.h"

#include "base/log.h"
#include "index/incremental.h"

int editor_open(struct editor *editor, struct error *error)
{
    struct version_dir *dir = editor->task.dir;
    struct version *newest = &editor->newest;
    TRY(version_dir_lock(dir, error));
    TRY(version_dir_newest(dir, &newest->number, error));
    if (newest->number == 0)
        return error_set(error, -ENOENT, "%s: its index is gone",
                         editor->task.source_set->submounts[0].source->name);
    newest->is_published = dir->is_published;
    TRY(version_dir_read_removals(dir, &editor->removals, error));
    int result = version_dir_load_version(dir, newest->number, &newest->index, error);
    if (result == -EBADMSG) {
        struct error cause = *error;
        return error_set(error, result, "%s; `batchfs index%s` makes a new version", cause.message,
                         dir->is_published ? " --publish" : "");
    }
    TRY(result);
    editor->listing_state = index_header(newest->index)->state - editor->removals.digest;
    return 0;
}

void editor_release(struct editor *editor)
{
    index_close(editor->newest.index);
    removals_release(&editor->removals);
}

static int copy_newest(const struct editor *editor, struct builder **builder, struct error *error)
{
    AUTO(incremental_free) struct incremental *incremental = NULL;
    TRY(builder_create(editor->task.dir->directory, builder, error));
    builder_leave_out(*builder, &editor->removals);
    TRY(incremental_create(editor->newest.index, *builder, &incremental, error));
    return incremental_add_remaining(incremental, error);
}

static int finish(const struct editor *editor, struct builder *builder, uint64_t state,
                  struct version *version, struct error *error)
{
    int result = builder_seal(builder, state, error);
    if (result == 0)
        result = indexer_commit(&editor->task, builder, editor->newest.index, version, error);
    log_progress_end();
    return result;
}

int editor_remove(const struct editor *editor, struct version *version, struct error *error)
{
    const struct index_task *task = &editor->task;
    AUTO(builder_free) struct builder *builder = NULL;
    TRY(version_dir_restrict(task->dir, task->source_set->submounts[0].source, error));
    TRY(copy_newest(editor, &builder, error));
    return finish(editor, builder, editor->listing_state + editor->removals.digest, version, error);
}

int editor_add(const struct editor *editor, struct version *version, struct error *error)
{
    const struct index_task *task = &editor->task;
    AUTO(builder_free) struct builder *builder = NULL;
    TRY(copy_newest(editor, &builder, error));
    struct scan_options options = {
        .archives = task->archives,
        .scratch_directory = task->dir->directory,
        .removals = &editor->removals,
        .portable = task->dir->is_published,
        .anonymous_root = task->anonymous_root,
        .caching = source_set_caching(task->source_set),
        .input_override = task->input_override,
    };
    uint64_t state = 0;
    TRY(scan_source(task->source_set->submounts[0].source, &options, builder, &state, error));
    return finish(editor, builder, state, version, error);
}
