import errno


class SampleError(OSError):
    """A sample could not be read. `filename` is its path as it was asked for."""


class SampleNotFoundError(SampleError, FileNotFoundError):
    """The dataset has no such sample."""


def sample_error(code: int, message: str, path: object) -> SampleError:
    kind = SampleNotFoundError if code == errno.ENOENT else SampleError
    return kind(code, message, path)
