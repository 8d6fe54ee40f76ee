"""Downloads, from servers on loopback. No test here names another address to a socket."""

import collections
import gzip
import hashlib
import random
import socket
import ssl
import threading
import time

import pytest
from helpers import certificate, encoded, examples, files, notes, photo, put, shards, write_csv
from servers import Mock, free_port

import shardwright
from shardwright import storage
from shardwright.errors import Reject
from shardwright.web import addresses, connections, fetch, hosts

PICTURES = [encoded(photo(n)) for n in range(8)]


class Site(Mock):
    """`/3` is a picture. `special` has, by path, an answer or a function that gives one."""

    def __init__(self, tls=None):
        self.special, self.asked, self.ports = {}, [], set()
        super().__init__(tls)

    def answer(self, request):
        self.asked.append((path := request.path.partition("?")[0], dict(request.headers)))
        self.ports.add(request.client_address[1])
        if answer := self.special.get(path):
            return answer(request) if callable(answer) else answer
        return 200, {}, PICTURES[int(path[1:]) % 8]

    def counts(self):
        return collections.Counter(path for path, _ in self.asked)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(fetch, "_FIRST_PAUSE", 0.01)
    hosts.forget()
    server = Site()
    yield server
    server.close()


@pytest.fixture
def convert(site, tmp_path, out):
    def run(paths, target=out, **options):
        urls = [p if "://" in str(p) else f"{site.url}/{p}" for p in paths]
        rows = [(url, n, "ab"[n % 2]) for n, url in enumerate(urls)]
        source = write_csv(tmp_path / "urls.csv", [("URL", "id", "label"), *rows])
        return shardwright.convert(
            source, target, **{"allow_private_hosts": True, "max_rejected": "100%"} | options
        )

    return run


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200",
        "0.0.0.0", "168.63.129.16", "192.0.0.192", "224.0.0.1", "255.255.255.255", "::1", "::",
        "fe80::1%eth0", "fd00:ec2::254", "ff02::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "::a00:1",
        "2002:a00:1::", "::ffff:100.100.100.200", "64:ff9b:1::a00:1", "fec0::1", "2001::1",
    ],
)  # fmt: skip
def test_addresses_that_are_not_public(address):
    assert not addresses.is_public(address)


def test_addresses_that_are():
    assert all(
        map(
            addresses.is_public,
            ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"],
        )
    )


def test_private_hosts_need_the_option(site, convert, out):
    spellings = [
        f"http://{host}:{site.port}/1" for host in ("localhost", "127.0.0.1", "2130706433")
    ]
    with pytest.raises(shardwright.DataError, match="--allow-private-hosts"):
        convert(spellings, allow_private_hosts=False)
    assert {line["reason"] for line in notes(out)} == {"private_address"} and not site.asked
    assert convert(spellings).written == 3
    with pytest.raises(Reject, match="private_address"):  # Not even on a connection that is open.
        fetch.download(spellings[1], 1 << 20, allow_private=False)


def test_each_redirect_is_checked(site, monkeypatch):
    monkeypatch.setattr(connections, "is_public", "127.0.0.1".__eq__)
    site.special = {
        "/a": (302, {"Location": f"http://127.0.0.2:{site.port}/1"}, b""),
        "/b": (301, {"Location": "1"}, b""),
    }
    assert fetch.download(f"{site.url}/b", 1 << 20, allow_private=False) == PICTURES[1]
    with pytest.raises(Reject, match="private_address"):
        fetch.download(f"{site.url}/a", 1 << 20, allow_private=False)


def drip(start):
    def answer(request):
        request.wfile.write(start)
        for _ in range(100):
            request.wfile.write(b"x")
            time.sleep(0.1)

    return answer


def cut_short(request):
    request.close_connection = True
    return 200, {"Content-Length": 5000}, PICTURES[0][:99]


def test_each_failure_has_its_reason(site, convert, out, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_URL_TIMEOUT", "1")
    answers = [
        ("not_found", (404, {}, b"gone")),
        ("forbidden", (403, {}, b"")),
        ("not_an_image", (200, {}, b"<html>")),
        ("server_error", (503, {}, b"")),
        ("rate_limited", (429, {"Retry-After": "3600"}, b"")),
        ("opted_out", (200, {"X-Robots-Tag": "noai, unavailable_after: 25 Jun 2010"}, PICTURES[0])),
        ("too_large", (200, {}, bytes(2 << 20))),
        ("too_large", (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(9 << 20)))),
        ("too_many_redirects", (302, {"Location": "/x8"}, b"")),
        ("bad_url", (302, {"Location": "file:///a.jpg"}, b"")),
        ("timeout", drip(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")),
        ("timeout", drip(b"HTTP/1.1 200 OK\r\nX-Slow: ")),
        ("connection_failed", cut_short),
    ]
    site.special = {f"/x{n}": answer for n, (_, answer) in enumerate(answers)}
    site.special["/packed"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(PICTURES[0])
    paths = [*(path[1:] for path in site.special), f"http://127.0.0.1:{free_port()}/1"]
    assert convert(paths, max_file_mb=1).written == 1
    assert [n["reason"] for n in notes(out)] == [*(why for why, _ in answers), "connection_failed"]
    assert (site.counts()["/x0"], site.counts()["/x3"], site.counts()["/x4"]) == (1, 3, 1)


def test_opt_outs_for_others_do_not_count():
    assert not fetch.opts_out(["otherbot: noindex, noai", "nofollow"])
    assert fetch.opts_out(["otherbot: nofollow", "Shardwright: NoImageAI"])


def test_retry_after_is_waited_for(site):
    times = []
    site.special["/a"] = lambda _: (
        times.append(time.monotonic())
        or ((200, {}, b"ok") if times[1:] else (429, {"Retry-After": "1"}, b""))
    )
    assert (
        fetch.download(f"{site.url}/a", 99, allow_private=True) == b"ok"
        and times[1] - times[0] >= 1
    )


@pytest.mark.parametrize("options", [{}, {"batch": 2, "name": "kaggle"}, {"max_rejected": 1}])
def test_a_rerun_asks_only_for_what_may_have_passed(site, convert, out, options):
    site.special = {"/1": (404, {}, b""), "/2": (500, {}, b"")}
    if "max_rejected" in options:
        with pytest.raises(shardwright.DataError):
            convert(range(8), **options)
    else:
        convert(range(8), **options)
    del site.special["/2"], site.asked[:]
    summary = convert(range(8), **options)
    assert (summary.written, summary.decoded, site.counts()) == (7, 1, {"/2": 1})
    assert convert(range(8), **options).reused_shards == 1 and len(site.asked) == 1
    convert(range(8), out.with_name("fresh"), **options)
    assert files(out) == files(out.with_name("fresh"))
    assert shardwright.validate(out, against_sources=True, allow_private_hosts=True).ok


def test_order_limits_and_reuse(site, convert, out, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_HOST_CONNECTIONS", "4")
    lookups, resolve = [], socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: lookups.append(host) or resolve(host, *a, **k)
    )
    connections.pool.cache_clear()
    site.special = {
        f"/{n}": lambda _, n=n: time.sleep(random.random() / 50) or (200, {}, PICTURES[n % 8])
        for n in range(80)
    }
    convert([f"http://localhost:{site.port}/{n}" for n in range(80)], no_shuffle=True)
    assert [one["image"][0] for one in examples(shards(out))] == PICTURES * 10
    assert len(site.ports) <= 4 and lookups.count("localhost") == 1
    assert site.asked[0][1]["User-Agent"].startswith("shardwright/")


def test_a_slow_host_holds_up_no_other(site, convert):
    slow, rest_done = Site(), threading.Event()
    slow.special["/a"] = lambda _: (200, {}, PICTURES[0]) if rest_done.wait(20) else (404, {}, b"")
    site.special["/299"] = lambda _: rest_done.set() or (200, {}, PICTURES[0])
    assert convert([f"{slow.url}/a"] * 200 + [*range(300)], no_shuffle=True).written == 500
    slow.close()


def test_it_stops_early_where_nothing_resolves(convert, monkeypatch):
    def no_dns(host, *_, **__):
        asked.append(host)
        stopped.wait(1.5)  # Long enough for a crowded machine to notice the first failures.
        raise socket.gaierror

    asked, stopped = [], threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", no_dns)
    with pytest.raises(shardwright.StorageError, match=r"dns_failure.*network is the likely cause"):
        convert([f"http://{n}.invalid/a" for n in range(1000)])
    stopped.set()
    time.sleep(0.3)  # For those under way, which must not meet the real resolver.
    assert len(set(asked)) < 500


def test_secrets_stay_out(site, tmp_path, out, cli):
    other, start = Site(), f"http://me:hunter2@127.0.0.1:{site.port}"
    site.special = {"/a": (404, {}, b""), "/b": (302, {"Location": f"{other.url}/2"}, b"")}
    source = put(
        tmp_path / "urls.txt", "".join(f"{start}/{p}?v=1&X-Goog-Signature=f00d\n" for p in "ab1")
    )
    said = b""
    for flags in (["--dry-run"], [], ["--max-rejected", "1"]):
        result = cli("convert", source, out, "--allow-private-hosts", *flags)
        said += (result.out + result.err).encode()
    said += b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert (
        result.status == 0 and b"/1?v=1" in said and b"hunter2" not in said and b"f00d" not in said
    )
    assert "Authorization" in site.asked[0][1] and "Authorization" not in other.asked[0][1]
    other.close()


def test_digests(site, tmp_path, out):
    rows = [(f"{site.url}/{n}", hashlib.sha256(PICTURES[0]).hexdigest().upper()) for n in (0, 1)]
    source = write_csv(tmp_path / "a.csv", [("url", "sum"), *rows])
    shardwright.convert(source, out, sha256="sum", allow_private_hosts=True, max_rejected=1)
    assert [(line["row"], line["reason"]) for line in notes(out)] == [("3", "wrong_sha256")]


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    file = put(tmp_path / "own.pem", b"".join(certificate("localhost")))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    server = Site(context)
    with pytest.raises(Reject, match="bad_certificate"):
        fetch.download(f"https://localhost:{server.port}/1", 1 << 20, allow_private=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    assert (
        fetch.download(f"https://localhost:{server.port}/1", 1 << 20, allow_private=True)
        == PICTURES[1]
    )
    with pytest.raises(Reject, match="bad_certificate"):
        fetch.download(f"https://127.0.0.1:{server.port}/1", 1 << 20, allow_private=True)
    server.close()


def test_on_dataflow(site, convert, out, tmp_path, bucket, replayed):
    convert(range(8))
    source = bucket.put("urls.csv", (tmp_path / "urls.csv").read_text())
    shardwright.convert(source, f"{bucket.url}/out", allow_private_hosts=True, beam_args=replayed)
    assert bucket.files("out") == files(out)
    assert not any("Authorization" in headers for _, headers in site.asked)


@pytest.mark.parametrize("scheme", ["az", "hf", "https"])
def test_other_schemes_are_refused_by_name(pets, out, cli, scheme):
    url = f"{scheme}://127.0.0.1/a"
    for command in (["convert", url, out], ["convert", pets, url], ["validate", url]):
        result = cli(*command)
        assert result.status == 2 and f"{scheme}:// is not supported" in result.err


def test_an_image_whose_link_has_died_is_not_given_up_unasked(site, convert, out):
    convert(range(4))
    before, site.special["/1"] = files(out), (404, {}, b"")
    with pytest.raises(shardwright.DataError, match="--overwrite"):
        convert(range(5), fresh=True)
    assert files(out) == before and convert(range(5)).written == 5
    assert convert(range(5), fresh=True, overwrite=True).written == 4


def test_addresses_as_they_are_joined():
    assert storage.join("http://h/c/?sig=S", "a#b.jpg") == "http://h/c/a%23b.jpg?sig=S"
