"""A run under a real Slurm, whose two nodes are network namespaces."""

from support.live_runs import PPO, ROOT, outcome
from support.slurm import slurm_cluster


def test_a_job_spreads_its_actors_and_survives_a_lost_rank(program, troupe, tmp_path):
    settings = [*PPO, "algorithm=remax", "policy.parallel.data=2", "generator.replicas=2"]
    troupe("run", *settings, f"output={tmp_path / 'local'}")
    output, log = tmp_path / "job", tmp_path / "job.log"
    with slurm_cluster() as slurm:
        slurm.env |= {
            "TROUPE": str(program.parent / "tests" / "faults" / "troupe_faulty"),
            "TROUPE_FAULT": "policy:1 step 4 before kill",
            "TROUPE_FAULT_MARK": str(tmp_path / "struck"),
            # As in a job submitted from inside another. srun refuses each, if it sees them.
            "SLURM_MEM_PER_CPU": "1",
            "SLURM_MEM_PER_NODE": "1",
            "SLURM_EXACT": "1",
            "SLURM_GPUS": "16",
        }
        job = ["examples/train.sbatch", *settings, f"output={output}"]
        ended = slurm.run_job(f"--output={log}", f"--chdir={ROOT}", ROOT / job[0], *job[1:])
    errors = log.read_text()
    assert ended == "COMPLETED", errors
    [loss] = [line for line in errors.splitlines() if "restarting it" in line]
    assert "the policy on node1 (rank 1, process " in loss and "was killed by signal 9" in loss
    assert outcome(output) == outcome(tmp_path / "local")
