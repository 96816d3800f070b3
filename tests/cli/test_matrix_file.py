import pytest

from controller.cli.matrix_file import read_matrix
from intents.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "source,destination,bps\na,b,1600000\n",
        'Traffic, Monday\n\n"Source", "Destination", "BPS", note\n# busy\na, b, "1,600,000", x\n,,,\n',
        "\ufeffsep=;\r\nbps;destination;source\r\n1.600.000;b;a\r\n",
        "source;destination;bps\na;b;1,6E+06",
        'source,destination,"mean, in bit/s",bps,peak\na,b,7,1600000,9\n',
        "```\nsource\tdestination\tbps\na\tb\t1.6 Mbps\n```\n",
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    assert [row[:3] for row in read_matrix(tmp_path / "m.csv")] == [("a", "b", 1_600_000)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("source,bps\na,1\n", "no line that names the columns"),
        ("source,destination,bps\n", "no rows"),
        (",a,b\na,0,1\nb,2\n", "m.csv:3: the header has 3 cells"),
        (",a,b\na,0,1\na,0,2\n", "two rows are named 'a'"),
        ("source,destination,bps,bps\na,b,1,2\n", "two columns are named 'bps'"),
        ("source,destination,bps\n\na,,1\n", "m.csv:3: the column 'destination' is empty"),
        ("source,destination,bps\na,b,nan\n", "not a rate"),
        ("source;destination;bps\na;b;250.000\n", "a fraction or thousands"),
    ],
)
def test_a_bad_matrix_is_explained(tmp_path, text, complaint):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_matrix(tmp_path / "m.csv")


def test_a_line_break_in_a_cell_does_not_join_two_numbers(tmp_path):
    (tmp_path / "m.csv").write_text('source,destination,bps\na,b,"100\n200"\n')
    with pytest.raises(InputError, match=r"m\.csv:3"):
        read_matrix(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("text", "expected", "remark"),
    [
        ("Monday\nfrom/to;a;b;\nb;3;-;\na;;1,5 kbps;\n", [("b", "a", 3), ("a", "b", 1500)], ""),
        ("source,destination,bps\na,b,1\na,b,2\n", [("a", "b", 1), ("a", "b", 2)], "a to b is repeated"),
        (
            "Time (UTC),source,destination,bps\n1,a,b,1\n1,b,a,9\n2,a,b,5\n",
            [("b", "a", 9), ("a", "b", 5)],
            "peak",
        ),
    ],
)
def test_a_square_table_and_repeated_pairs(tmp_path, capsys, text, expected, remark):
    (tmp_path / "m.csv").write_text(text)
    assert [row[:3] for row in read_matrix(tmp_path / "m.csv")] == expected
    assert remark in capsys.readouterr().err
