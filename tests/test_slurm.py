"""A sweep on a real single-node Slurm, on loopback.

Opt in as root, with Debian's slurm-wlm and munge: OCUMETRY_TEST_SLURM=1 pytest tests/test_slurm.py
"""

import os
import socket
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from support import QUICK, command, free_port, read_json, wait_for

pytestmark = pytest.mark.skipif(not os.environ.get("OCUMETRY_TEST_SLURM"), reason="opt-in")


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (key := tmp_path / "munge.key").write_bytes(os.urandom(128))
    key.chmod(0o600)
    (tmp_path / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={socket.gethostname().split(".")[0]}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={tmp_path}/munge,cred_expire=5
StateSaveLocation={tmp_path}/state
SlurmdSpoolDir={tmp_path}/spool
SlurmctldPidFile={tmp_path}/controller.pid
SlurmdPidFile={tmp_path}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES State=UP
""")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    munge = ["munged", "--foreground", "--force", f"--key-file={key}", f"--socket={tmp_path}/munge"]
    munge += [f"--pid-file={tmp_path}/munge.pid", f"--seed-file={tmp_path}/munge.seed"]
    daemons = [subprocess.Popen(munge)]
    try:
        wait_for(lambda: (tmp_path / "munge").exists())
        daemons += map(subprocess.Popen, (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]))
        wait_for(lambda: subprocess.getoutput("sinfo -h -o %t") == "idle")
        yield
    finally:
        subprocess.run(["scancel", "--full", "--signal=KILL", "--partition=all"], timeout=30)
        time.sleep(1)
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(30)


def test_two_rank_trials_are_requeued_and_finish(slurm, shapes):
    launcher = ["hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null"]
    launcher += ["hydra.launcher.cpus_per_task=1", "hydra.launcher.timeout_min=20"]
    settings = [
        f"data.manifest={shapes}",
        "trainer.devices=2",
        "trainer.max_epochs=20",
        "out=sweep",
    ]
    sweep = subprocess.Popen(command("train", "-m", *QUICK, *settings, *launcher, "seed=0,1"))
    try:
        wait_for(lambda: list(Path("sweep").glob("*/checkpoints/last.ckpt")))
        job = subprocess.getoutput("squeue -h -t running -o %i").split()[0]
        subprocess.run(["scancel", "--signal=USR2", job], check=True)  # As before a time limit.
        assert sweep.wait(900) == 0
    finally:
        sweep.kill()
    assert sum("Resuming" in log.read_text() for log in Path("sweep/logs").iterdir()) == 1
    for run in (Path("sweep/seed=0"), Path("sweep/seed=1")):
        assert read_json(run / "run.json")["hardware"].startswith("2 x CPU")
        assert pd.read_csv(run / "history.csv")["epoch"].tolist() == list(range(1, 21))
