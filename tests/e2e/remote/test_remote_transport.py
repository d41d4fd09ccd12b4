"""How requests reach a store: addressing, regions, redirects, TLS and connections."""

import re
import ssl
import urllib.parse

import pytest

from kit import servers
from support import faults
from support.archives import archive_of
from support.cap import tries
from support.data import KIB, samples
from support.proxy import Reply, anything
from support.stores import UNCACHED, Bucket, assert_reads, mount_cold
from support.streams import manifest

FILES = samples("{}", 4, KIB)
ARCHIVE = {"a.tar": archive_of("tar", FILES)}


@pytest.fixture
def tls(web):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(web.certificate, web.key)
    return context


@pytest.mark.parametrize("style", ["auto", "path", "virtual"])
def test_addressing(mount, bucket, environment, style):
    # As a proxy it needs no name looked up, which libcurl before 7.85 does for BUCKET.localhost.
    environment.update(http_proxy=bucket.proxy.url, no_proxy="")
    files = bucket.put({"a b+c": b"1"})
    host = f"localhost:{bucket.proxy.port}"
    mount(bucket.url, f"endpoint=http://{host}", f"addressing={style}").assert_serves(files)
    expected = (f"{bucket.name}.{host}", False) if style == "virtual" else (host, True)
    assert {(request.headers["host"], request.path.startswith(f"/{bucket.name}"))
            for request in bucket.proxy.requests} == {expected}


def test_endpoints_in_their_order(mount, bucket, proxies, environment, tmp_path):
    bucket.put(FILES)
    profile, general, specific, option = (proxies(bucket.server.port) for _ in range(4))
    (tmp_path / "home/.aws/config").write_text(f"[default]\nendpoint_url = {profile.url}\n")
    environment.update(AWS_ENDPOINT_URL=general.url, AWS_ENDPOINT_URL_S3=specific.url + "/")

    def used(*options):
        before = {proxy: len(proxy.requests) for proxy in (profile, general, specific, option)}
        mount.reindex(bucket.url, *options)
        return [proxy for proxy, count in before.items() if len(proxy.requests) > count]

    assert used(f"endpoint={option.url}") == [option]
    assert used() == [specific]
    del environment["AWS_ENDPOINT_URL_S3"]
    assert used() == [general]
    del environment["AWS_ENDPOINT_URL"]
    assert used() == [profile]


def test_one_name_at_two_endpoints_is_two_datasets(mount, bucket, proxies):
    bucket.put({"x": b"first"})
    first = mount(bucket.url)
    first.assert_serves({"x": b"first"})
    first.unmount()
    bucket.put({"x": b"other"})
    mount(bucket.url, f"endpoint={proxies(bucket.server.port).url}").assert_serves({"x": b"other"})


def test_regions_in_their_order(mount, bucket, environment, tmp_path):
    bucket.put(FILES)
    bucket.proxy.always(bucket.as_owner)

    def used(*options):
        with bucket.proxy.recording(anything) as seen:
            mount.reindex(bucket.url, *options)
        return re.search(r"/\d{8}/([^/]+)/s3/", seen[0].headers["authorization"])[1]

    assert used() == "us-east-1"
    (tmp_path / "home/.aws/config").write_text("[default]\nregion = of-profile\n")
    assert used() == "of-profile"
    environment["AWS_DEFAULT_REGION"] = "by-default"
    assert used() == "by-default"
    environment["AWS_REGION"] = "of-variable"
    assert used() == "of-variable"
    assert used("region=of-option") == "of-option"


def test_server_that_names_another_region_is_believed(mount, proxies, environment, tmp_path):
    with servers.s3_server(tmp_path / "s3", region="eu-north-1") as server:
        bucket = Bucket(server, proxies(server.port), "abroad")
        environment.update(server.keys.environment(), AWS_ENDPOINT_URL=bucket.proxy.url)
        bucket.put(ARCHIVE)
        assert mount(bucket.url).raw("a.tar/0") == [FILES["0"]]
        assert mount(bucket.url + "a.tar").raw("0") == [FILES["0"]]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_is_followed(mount, site, proxies, status):
    site.put(ARCHIVE)
    front = proxies()
    front.always(faults.redirect(lambda request: site.proxy.url + request.target, status))
    mount(f"{front.url}/{site.name}/a.tar", *UNCACHED).assert_serves(FILES)


def test_redirect_carries_no_keys(mount, bucket, proxies, environment):
    bucket.put(FILES)
    environment.update(bucket.server.temporary_keys().environment())
    elsewhere = proxies(bucket.server.port)
    elsewhere.always(bucket.as_owner)
    with bucket.proxy.fault(faults.redirect(lambda request: elsewhere.url + request.target)):
        assert_reads(mount(bucket.url, *UNCACHED), FILES)
    assert elsewhere.requests
    for request in elsewhere.requests:
        assert not {"authorization", "x-amz-security-token"} & request.headers.keys()
        assert "if-match" in request.headers


def test_password_and_query_go_to_their_own_server_only(mount, site, proxies):
    site.put(ARCHIVE)
    front = proxies()
    front.always(faults.redirect(lambda request: site.proxy.url + request.path))
    source = f"http://me:p%40ss@127.0.0.1:{front.port}/{site.name}/a.tar?signature=a%2Fb"
    mount(source, *UNCACHED).assert_serves(FILES)
    assert {(request.headers["authorization"], request.query["signature"])
            for request in front.requests} == {("Basic bWU6cEBzcw==", "a/b")}
    assert not any("authorization" in request.headers or request.query
                   for request in site.proxy.requests)


@pytest.mark.parametrize("place", ["{path}?moved", "?moved", "//{host}{path}?moved"])
def test_relative_redirect_carries_no_credentials(mount, store, s3, environment, place):
    def move(request):
        if "moved" not in request.query:
            location = place.format(path=request.path, host=request.headers["host"])
            return Reply(307, headers={"location": location})
        return store.as_owner(request) if isinstance(store, Bucket) else request.forward()

    store.put(ARCHIVE)
    environment.update(s3.temporary_keys().environment())
    fs = mount_cold(mount, store.url.replace("http://", "http://me:word@") + "a.tar", *UNCACHED)
    with store.proxy.fault(move) as seen:
        assert_reads(fs, FILES)
    assert {("moved" in request.query,
             bool({"authorization", "x-amz-security-token"} & request.headers.keys()))
            for request in seen} == {(False, True), (True, False)}


def test_presigned_url(mount, bucket):
    bucket.put(ARCHIVE)
    mount(bucket.server.presign(bucket.name, "data/a.tar"), *UNCACHED).assert_serves(FILES)


@tries("redirects")
@pytest.mark.parametrize("hops, error", [(5, None), (6, "EIO")])
def test_relative_redirects_are_followed_five_times(mount, site, hops, error):
    def hop(request):
        done = int(request.query.get("hop", 0))
        if done == hops:
            return request.forward()
        return Reply(302, headers={"location": f"a.tar?hop={done + 1}"})

    site.put(ARCHIVE)
    fs = mount_cold(mount, site.url + "a.tar", *UNCACHED)
    with site.proxy.fault(hop):
        assert fs.failure(manifest("0")) == error
    assert ("redirect" in fs.errors()) == bool(error)


def test_redirect_never_leaves_tls(mount, site, web, proxies, tls):
    site.put(ARCHIVE)
    front = proxies(tls=tls)
    front.always(faults.redirect(lambda request: site.proxy.url + request.target))
    message = mount.failure(f"{front.url}/{site.name}/a.tar", f"ca_file={web.certificate}")
    assert "redirect" in message and front.requests and site.proxy.requests == []


def test_redirect_never_leads_to_a_file(mount, site):
    site.put(ARCHIVE)
    fs = mount_cold(mount, site.url + "a.tar", *UNCACHED)
    with site.proxy.fault(faults.redirect(lambda request: f"file://{site.folder}/a.tar")):
        assert fs.failure(manifest("0")) == "EIO"


@pytest.mark.parametrize("setting", ["ca_file", "AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_tls_with_a_trusted_certificate(mount, site, web, environment, setting):
    site.put(ARCHIVE)
    options = [f"ca_file={web.certificate}"] if setting == "ca_file" else []
    environment[setting] = str(web.certificate)
    mount(f"{web.tls_url}/{site.name}/a.tar", *options, *UNCACHED).assert_serves(FILES)


def test_tls_is_verified(mount, site, web, tmp_path):
    site.put(ARCHIVE)
    source = f"{web.tls_url}/{site.name}/a.tar"
    stranger, _ = servers.make_certificate(tmp_path)
    assert "certificate" in mount.failure(source)
    assert "certificate" in mount.failure(source, f"ca_file={stranger}")
    other_name = source.replace("localhost", "127.0.0.1")
    assert "certificate" in mount.failure(other_name, f"ca_file={web.certificate}")
    assert "absent.pem" in mount.failure(source, f"ca_file={tmp_path}/absent.pem")


def test_s3_over_tls(mount, bucket, web, proxies, tls):
    bucket.put(FILES)
    secure = proxies(bucket.server.port, tls)
    assert "certificate" in mount.failure(bucket.url, f"endpoint={secure.url}")
    assert secure.requests == []
    mount(bucket.url, f"endpoint={secure.url}", f"ca_file={web.certificate}").assert_serves(FILES)


def test_http_proxy_applies(mount, site, web, environment):
    site.put(ARCHIVE)
    environment.update(http_proxy=site.proxy.url, no_proxy="")
    mount(f"{web.url}/{site.name}/a.tar").assert_serves(FILES)
    assert {urllib.parse.urlsplit(request.target).port for request in site.proxy.requests} == {
        web.port
    }


def test_connections_are_bounded_and_reused(mount, bucket):
    files = bucket.put(samples("{}", 80, KIB))
    fs = mount_cold(mount, bucket.url, "connections=4", *UNCACHED)
    bucket.proxy.settle()
    with bucket.proxy.fault(faults.delay(0.01)) as seen:
        assert_reads(fs, files)
    assert len(seen) == 80 and bucket.proxy.most_at_once == 4
    assert len({request.connection for request in seen}) == 4
