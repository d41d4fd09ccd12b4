"""Makes zips and compressed tars with other programs' encoders."""

import io
import zipfile

from support.data import members, tar_of, under, write_file
from support.programs import output_of

COMPRESSORS = {"gz": "gzip", "zst": "zstd", "lz4": "lz4", "xz": "xz", "bz2": "bzip2"}


def compress(suffix, data):
    return output_of(COMPRESSORS[suffix], "-1", "-c", stdin=data)


def zip_of(files, method=zipfile.ZIP_DEFLATED, system=3, **claims):
    """`claims` are fields of the first member that the central directory states, true or not."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name, (2020, 9, 13, 12, 26, 40))
            info.create_system = system
            info.external_attr = 0o100644 << 16 if system == 3 else 0x20
            archive.writestr(info, data, method)
        for field, value in claims.items():
            setattr(archive.infolist()[0], field, value)
    return buffer.getvalue()


def archive_of(kind, files):
    """`kind` is "zip", "tar" or a compressor's suffix."""
    if kind == "zip":
        return zip_of(files)
    plain = tar_of(*members(files))
    return plain if kind == "tar" else compress(kind, plain)


def write_archive(root, name, files):
    """In the format that the name ends with. Returns the files by their paths in a mount."""
    write_file(root / name, archive_of(name.rpartition(".")[2], files))
    return under(name, files)
