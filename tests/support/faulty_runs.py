"""Runs that tests/faults/faults.c strikes, beside one that it leaves alone."""

from concurrent.futures import ThreadPoolExecutor

from support.live_runs import LiveRun, outcome


class Scenario:
    def __init__(self, program, folder, settings):
        self.program = program.parent / "tests" / "faults" / "troupe_faulty"
        self.folder, self.settings = folder, settings
        with LiveRun(program, folder / "undisturbed", settings) as run:
            assert "restarting" not in run.finish()
        self.expected = outcome(run.output)
        assert [row["step"] for row in self.expected["metrics"]] == [0, 1, 2, 3, 4, 5]
        assert {"model", "best", "ema"} <= self.expected.keys()

    def run(self, fault, *settings, status=0, once=True):
        output = self.folder / fault.replace(" ", "-")
        mark = output.with_suffix(".struck")
        env = {"TROUPE_FAULT": fault} | ({"TROUPE_FAULT_MARK": str(mark)} if once else {})
        with LiveRun(self.program, output, [*self.settings, *settings], env) as run:
            run.finish(status)
        assert mark.exists() or not once, fault
        return run

    def check(self, run):
        assert outcome(run.output) == self.expected, run.errors
        assert not list(run.output.glob("*.partial"))
        assert (run.output / "checkpoint-5").is_dir()


def for_each(check, cases, at_once):
    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(check, cases))
