"""Ranks, kills and imports, which only a real process shows."""

import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import QUICK, ROOT, command, free_port, ok, process, read_json, wait_for, wandb_records


@pytest.mark.parametrize("task", ["segmenter", "verifier"])
def test_one_rank_and_two_give_identical_results(task, request):
    run = request.getfixturevalue(task)
    ok("evaluate", run, "--out", "one")
    process(command("evaluate", run, "--out", "two", "--devices", 2))
    for name in ("metrics.json", "cases.csv"):
        assert Path("one", name).read_text() == Path("two", name).read_text()


def test_two_nodes_train_one_run(fundus):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [ROOT / "run.py", *QUICK, f"data.manifest={fundus}", "trainer.num_nodes=2"]
    job += ["experiment=verify", "network=embedder", "network.encoder=test_resnet"]
    nodes = [subprocess.Popen([*torchrun, f"--node-rank={rank}", *job]) for rank in range(2)]
    assert [node.wait(200) for node in nodes] == [0, 0]
    (run,) = Path("runs").iterdir()
    assert read_json(run / "run.json")["hardware"].startswith("2 x CPU")
    assert len(pd.read_csv(run / "cases.csv")) == 2 * 3 + 1


def test_a_sweep_with_ddp_has_one_folder_and_wandb_run_for_each_trial(shapes):
    overrides = [f"data.manifest={shapes}", "trainer.devices=2", "logger=wandb", "out=sweep"]
    process(command("train", "-m", *QUICK, *overrides, "seed=0,1"))
    runs = sorted(path.parent for path in Path().rglob("run.json"))
    assert runs == [Path("sweep/seed=0"), Path("sweep/seed=1")]
    for run in runs:
        started = [record.run for record in wandb_records(run) if record.HasField("run")]
        assert {(r.run_id, r.run_group) for r in started} == {
            (read_json(run / "run.json")["wandb_id"], "sweep")
        }


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes_to_the_same_result(shapes, how):
    arguments = ["train", *QUICK, f"data.manifest={shapes}", "trainer.max_epochs=12"]
    ok(*arguments, "out=unbroken")
    victim = subprocess.Popen(command(*arguments))
    wait_for(lambda: list(Path().glob("runs/*/checkpoints/last.ckpt")))
    victim.send_signal(how)
    assert victim.wait(60) != 0
    assert "Resuming" in ok(*arguments).err
    (run,) = Path("runs").iterdir()
    assert read_json(run / "metrics.json") == read_json("unbroken/metrics.json")
    assert pd.read_csv(run / "history.csv")["epoch"].tolist() == list(range(1, 13))


def test_the_csv_logger_needs_no_wandb_and_threads_are_set_once(shapes):
    script = """
import sys, cv2
from ocumetry.cli import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    print(stop.code, "wandb" in sys.modules, cv2.getNumThreads())
"""
    done = process([sys.executable, "-c", script, "train", *QUICK, f"data.manifest={shapes}"])
    assert done.stdout.splitlines()[-1] == "0 False 1"
