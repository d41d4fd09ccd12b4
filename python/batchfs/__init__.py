"""Reads batches of samples from a batchfs mount.

    with batchfs.open("/mnt/data") as fs:
        samples = fs.get(["cat/1.jpg", "dog/7.jpg"])
"""

from batchfs._client import Batch, Client, OnError, Version, open
from batchfs._errors import SampleError, SampleNotFoundError
from batchfs._manifest import Request

__all__ = ["Batch", "Client", "OnError", "Request", "SampleError", "SampleNotFoundError", "Version",
           "open"]
__version__ = "0.1.0"
