import pytest
import trustme

from intents.errors import InputError
from intents.home import Home
from intents.text import read_text
from intents.tls import read_authority


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_token_reads_however_it_was_saved(tmp_path, encoding, mark):
    home = Home(tmp_path)
    home.token_file.write_bytes(f"{mark}secret\r\n".encode(encoding))
    assert home.read_token() == "secret"


def test_a_damaged_token_is_named_and_left_as_it_is(tmp_path):
    home = Home(tmp_path)
    home.token_file.write_bytes(b"s\xe9cret")
    with pytest.raises(InputError, match="token:1: byte 0xe9 is not UTF-8"):
        home.ensure_token()
    assert home.token_file.read_bytes() == b"s\xe9cret"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xef\xbb\xbfa\n\xe9b", "file:2: byte 0xe9 is not UTF-8"),
        ("a\nb".encode("utf-16")[:-1], "file:2: .*truncated"),
        (b"SQLite format 3\0", "file: is not a text file"),
    ],
)
def test_what_is_not_text_gets_its_cause(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file")


def test_a_bundle_may_have_comments_in_any_encoding(tmp_path):
    first, second = (trustme.CA().cert_pem.bytes() for _ in range(2))
    (tmp_path / "bundle").write_bytes("# Főtanúsítvány\n".encode() + first + b"# Autorit\xe9\n" + second)
    assert read_authority(tmp_path / "bundle") == first + second
