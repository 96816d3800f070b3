import ssl
from types import SimpleNamespace

import pytest
import trustme

from controller.api.transport import Transport
from intents.client import Client
from intents.client.channels import needs_tls
from intents.client.errors import Unauthenticated, Unavailable
from intents.errors import InputError
from intents.slurm.site import read_site
from intents.tls import Tls
from tests.support.access import fetch
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE, eventually
from tests.support.processes import TOKEN, controllers


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    blobs = {"ca": ours.cert_pem, "other_ca": theirs.cert_pem}
    for name, leaf in (
        ("server", ours.issue_cert("127.0.0.1", "weft.test")),
        ("client", ours.issue_cert("slurm.test")),
        ("stranger", theirs.issue_cert("slurm.test")),
    ):
        blobs |= {name: leaf.cert_chain_pems[0], f"{name}_key": leaf.private_key_pem}
    for name, blob in blobs.items():
        # As Notepad saves them.
        (folder / name).write_bytes(b"\xef\xbb\xbf" + blob.bytes().replace(b"\n", b"\r\n"))
    return SimpleNamespace(**{name: str(folder / name) for name in blobs})


@pytest.fixture(scope="module")
def served(pem):
    with controllers() as make:
        identity = f"tls_cert: {pem.server}\ntls_key: {pem.server_key}"
        plain = make()
        one_way = make("--tls-cert", pem.server, "--tls-key", pem.server_key)
        mutual = make(configuration=f"{identity}\ntls_client_ca: {pem.ca}")
        yield SimpleNamespace(
            plain=plain.start().home, one_way=one_way.start().home, mutual=mutual.start().home
        )


def switches(home, tls, token=TOKEN):
    with Client(home.read_address(), token=token, tls=tls) as client:
        return client.fabric.status().switches


def test_the_client_checks_the_controller(served, pem):
    assert (
        switches(served.one_way, Tls(pem.ca)) == switches(served.one_way, Tls(pem.ca, name="weft.test")) == 6
    )
    for home, tls, words in (
        (served.one_way, Tls(pem.other_ca), "trusted authority"),
        (served.one_way, True, "trusted authority"),
        (served.one_way, Tls(pem.ca, name="other.test"), "another name"),
        (served.one_way, None, "WEFT_TLS_CA"),
        (served.plain, Tls(pem.ca), "does not speak TLS|hung up"),
    ):
        with pytest.raises(Unavailable, match=words):
            switches(home, tls)


def test_a_client_certificate_is_needed_as_well_as_a_token(served, pem):
    good = Tls(pem.ca, pem.client, pem.client_key)
    assert switches(served.mutual, good) == 6
    with pytest.raises(Unauthenticated):
        switches(served.mutual, good, token="")
    for tls in (Tls(pem.ca), Tls(pem.ca, pem.stranger, pem.stranger_key)):
        with pytest.raises(Unavailable, match="WEFT_TLS_CERT"):
            switches(served.mutual, tls)


def test_the_commands_and_the_slurm_adapter_connect(served, pem, monkeypatch, tmp_path):
    address = served.mutual.read_address()
    assert run("status", home=served.mutual.path).status == 0
    (tmp_path / "weft.conf").write_text(
        f"ClusterName=c\nJobDir=/jobs\nAddress={address}\nTokenFile={served.mutual.token_file}\n"
        f"TlsCa={pem.ca}\nTlsCert={pem.client}\nTlsKey={pem.client_key}\n"
    )
    with read_site(tmp_path / "weft.conf").connect() as client:
        assert client.fabric.status().switches == 6
    for name, value in (("ADDRESS", address), ("TOKEN", TOKEN), ("TLS_CA", pem.ca)):
        monkeypatch.setenv(f"WEFT_{name}", value)
    assert run("intent", "list").status == 1
    monkeypatch.setenv("WEFT_TLS_CERT", pem.client)
    assert run("intent", "list").status == 2
    monkeypatch.setenv("WEFT_TLS_KEY", pem.client_key)
    assert run("intent", "list").status == 0


def test_the_dashboard_has_the_same_tls(served, pem):
    url = eventually(served.mutual.read_dashboard) + "data/summary"
    context = ssl.create_default_context(cafile=pem.ca)
    assert url.startswith("https:")
    with pytest.raises(OSError, match=r"(?i)ssl|closed|reset|pipe"):
        fetch(url, TOKEN, context)
    context.load_cert_chain(pem.client, pem.client_key)
    assert fetch(url, TOKEN, context)[0] == 200


def test_beyond_loopback_takes_tls_or_a_flag():
    for listen in ("0.0.0.0:7050", "[::]:7050", "weft.test:7050"):
        with pytest.raises(InputError, match="--insecure"):
            Transport().host_of(listen, "--listen")
        for allowed in (Transport(insecure=True), Transport(cert="cert", key="key")):
            assert allowed.host_of(listen, "--listen") == listen.removesuffix(":7050")
    for target in (
        "weft.test:7050",
        "192.0.2.1:7050",
        "localhost.test:1",
        "dns:///weft.test:1",
        "ipv4:127.0.0.1:1,192.0.2.1:1",
    ):
        assert needs_tls(target, None) and not needs_tls(target, False)
    assert not any(needs_tls(each, None) for each in ("127.0.0.1:1", "[::1]:1", "localhost:1", "unix:/a"))


def test_wrong_files_are_named_before_anything_starts(pem, tmp_path):
    for flags, words in (
        (["--tls-cert", pem.server], "go together"),
        (["--tls-client-ca", pem.ca], "needs --tls-cert"),
        (["--tls-cert", pem.server, "--tls-key", pem.client_key], "mismatch"),
        (["--tls-cert", pem.server_key, "--tls-key", pem.server], "no PEM certificate"),
        (["--tls-cert", pem.server, "--tls-key", pem.server], "no PEM private key"),
        (["--tls-cert", tmp_path / "absent", "--tls-key", pem.server_key], "absent"),
    ):
        ran = run("serve", "--topology", LEAF_SPINE, *flags, home=tmp_path / "home")
        assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not (tmp_path / "home").exists()
