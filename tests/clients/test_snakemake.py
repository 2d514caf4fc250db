import subprocess
import sys
from pathlib import Path


def snakemake(*arguments):
    command = [sys.executable, "-m", "snakemake", "--snakefile", Path(__file__).with_name("Snakefile")]
    command += ["--executor=slurm", "--jobs=4", "--scheduler=greedy", "--seconds-between-status-checks=1"]
    command += ["--slurm-init-seconds-before-status-checks=4", *arguments]
    ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=200, check=False)
    print(ran.stdout)
    return ran


def test_a_workflow_runs_each_rule_as_a_job(cluster):
    assert snakemake("--slurm-efficiency-report", "total").returncode == 0
    assert Path("total").read_text() == "13\n"
    assert cluster.history("State,AllocCPUS") == [["COMPLETED", "2"], ["COMPLETED", "2"], ["COMPLETED", "1"]]
    assert list(Path().glob("efficiency_report_*.csv"))


def test_a_failing_rule_is_seen_to_fail(cluster):
    ran = snakemake("broken")
    assert ran.returncode == 1
    assert "Error in rule broken" in ran.stdout
    assert "SLURM status is: 'FAILED'" in ran.stdout
    assert cluster.history("State") == [["FAILED"]]
