"""Peers share a URL's bytes only if their queries agree, signatures aside."""

from support.cluster import LONG_PEER_TIMEOUT, peers, served
from support.lookalikes import put_lookalikes
from support.stores import UNCACHED, assert_reads, size_of


def test_peer_gives_only_what_the_same_query_names(site, mount, serve):
    (url, files), (other_url, other_files) = put_lookalikes(site)
    options = peers(serve(url + "&Signature=a").address), LONG_PEER_TIMEOUT, *UNCACHED
    same = mount(url + "&Signature=b", *options)
    assert_reads(same, files)
    assert served(same, "peer") == size_of(files)
    other = mount(other_url, *options)
    assert_reads(other, other_files)
    assert served(other, "peer") == 0
