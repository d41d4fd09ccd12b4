import io

import PIL.Image

from support.data import content


def picture(name, side=8, kind="png"):
    file = io.BytesIO()
    PIL.Image.frombytes("RGB", (side, side), content(name, 3 * side * side)).save(file, kind)
    return file.getvalue()


def as_lists(batches):
    """Batches of tensors, in a form that == compares."""
    return [[part.tolist() for part in batch] for batch in batches]
