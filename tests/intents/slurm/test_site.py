import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import intents.slurm
from intents import InputError
from intents.slurm.records import Record, Records
from intents.slurm.site import Policy, read_site
from tests.support.cli import run

LEAST = "ClusterName=lab\nJobDir=/jobs\nHome=/weft\n"
SCRIPTS = Path(intents.slurm.__file__).parent / "scripts"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "weft.conf").write_bytes(text.encode(encoding))
    return read_site(tmp_path / "weft.conf")


def test_the_file_that_setup_prints_is_valid(tmp_path):
    assert read(tmp_path, run("slurm", "setup", "weft.conf").out).on_invalid is Policy.HOLD


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_typed(tmp_path, encoding):
    typed = (
        'clustername = LAB\r\n\r\n\tJobDir="/jobs"  # shared\r\nHome=/weft\r\nOnRefusal=Best_Effort\r\nGrace='
    )
    assert read(tmp_path, typed, encoding) == read(tmp_path, LEAST + "OnRefusal=best-effort")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "OnRefuse=hold", "weft.conf:4: OnRefuse: unknown key; did you mean 'OnRefusal'"),
        (LEAST + "OnInvalid=requeue", "use one of hold, best-effort"),
        (LEAST + "JobDir=/other", "given twice"),
        (LEAST + "TokenFile=token", "not an absolute path"),
        (LEAST + "Grace=120", "no unit"),
        ("ClusterName=lab\nHome=/weft", "JobDir is missing"),
        ("ClusterName=lab\nJobDir=/jobs\nAddress=weft:7050", "give Address and TokenFile"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("hook", ["prolog", "epilog"])
def test_python_starts_only_for_a_job_that_may_have_asked(hook):
    # No weft-slurm-hook stands beside the scripts in the source tree, so reaching for it fails.
    def status(**env):
        return subprocess.run([SCRIPTS / f"weft-slurm-{hook}"], env=env, capture_output=True).returncode

    assert status() == status(SLURM_JOB_COMMENT="run 7: baseline") == 0
    assert status(SLURM_JOB_COMMENT="Weft: ring 1Gbps") == 127


def test_a_broken_configuration_does_not_requeue_jobs(tmp_path):
    env = {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_COMMENT": "weft: ring 1G",
        "WEFT_SLURM_CONF": str(tmp_path / "none"),
    }
    script = "import sys; from intents.slurm.hooks import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, "prolog"],
        env=env | {"JOURNAL_STREAM": ""},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "none: cannot be read" in result.stderr) == (0, True)


def test_the_prolog_loads_nothing_heavy():
    script = "import sys, intents.slurm.hooks, intents.slurm.prolog; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "yaml", "click", "controller"} & set(loaded.split())


def test_old_records_go_unless_their_jobs_still_run(site):
    records = Records(site)
    for job, label in (("1", "1"), ("2", "9_1"), ("3", "3"), ("4", "4")):
        records.write(Record(job, label, "ring 1G"))
    for job in "123":
        os.utime(site.job_dir / "lab" / f"{job}.json", (0, time.time() - 7200))
    records.prune(3600 * 10**6, keep={"3"})
    assert sorted(file.name for file in (site.job_dir / "lab").iterdir()) == ["3.json", "4.json"]
