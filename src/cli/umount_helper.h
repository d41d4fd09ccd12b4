/* umount.fuse.batchfs, which makes umount(8) wait for the daemon to exit. */
#pragma once

/* The daemon calls the first before it mounts, so that umount(8) will run the helper, and the
 * second afterwards, so that the helper can find it. If either fails, umount(8) only does not wait.
 */
void umount_helper_enable(const char *mountpoint);
void umount_helper_register(const char *mountpoint);

int umount_helper_main(int count, char **words);
