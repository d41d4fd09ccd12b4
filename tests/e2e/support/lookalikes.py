"""Two archives at one URL, which nothing but its query tells apart."""

from support.data import MIB, content, members, tar_of


def put_lookalikes(site):
    """Gives (URL, files) for each. Their sizes, ETags and fingerprints are the same."""
    first = content("a", MIB)
    versions = {"1": {"a": first}, "2": {"a": first[:9000] + b"other" + first[9005:]}}
    site.put({f"{version}/d.tar": tar_of(*members(files)) for version, files in versions.items()})

    def answer(request):
        request.target = request.target.replace("/d.tar", f"/{request.query['versionId']}/d.tar")
        reply = request.forward(if_match=None)
        reply.headers["etag"] = '"alike"'
        reply.headers.pop("last-modified", None)
        return reply

    site.proxy.always(answer)
    return [(f"{site.url}d.tar?versionId={version}", files) for version, files in versions.items()]
