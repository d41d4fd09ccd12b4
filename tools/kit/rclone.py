"""rclone's command line for a route, set to do no needless work."""

import os
from pathlib import Path

from kit.route import BUCKET, Route


def rclone(route: Route) -> list[str]:
    # It keeps as many idle connections as it has transfers and checkers.
    return ["rclone", "--quiet", f"--config={os.devnull}", "--s3-provider=Minio", "--s3-env-auth",
            f"--s3-endpoint={route.endpoint}", "--use-server-modtime", "--transfers=16",
            "--checkers=16"]


def remote_of(folder: Path) -> str:
    return f":s3:{BUCKET}/{folder.name}"
