"""Runs a staged graph as Dataflow would, and prints its counters. Arguments: pipeline.pb [SEED].

The steps between two shuffles are fused, and each bundle of them runs in a process of its own,
which has its own disk and sees no other's. With a seed, every bundle is also run twice, run by two
attempts at once, or killed midway, and the values of a shuffle arrive in any order.
"""

import collections
import contextlib
import importlib
import itertools
import json
import os
import pickle
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from apache_beam.internal import pickler
from apache_beam.metrics.execution import MetricsContainer
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.runners.worker import statesampler
from apache_beam.transforms.core import DoFnInfo
from apache_beam.utils.counters import CounterFactory

URNS = common_urns.primitives
ATTEMPTS = 4  # Dataflow fails a batch job when one bundle has failed so often.


class Failed(Exception):
    pass


class Graph:
    def __init__(self, data):
        self.parts = beam_runner_api_pb2.Pipeline.FromString(data).components
        self.steps = [one for one in self.parts.transforms.values() if not one.subtransforms]
        self._context = PipelineContext(self.parts)

    def coder(self, collection):
        return self._context.coders.get_by_id(self.parts.pcollections[collection].coder_id)

    def readers(self, collection):
        return [step for step in self.steps if collection in step.inputs.values()]

    def fused_after(self, collection):
        return [step for step in self.readers(collection) if step.spec.urn == URNS.PAR_DO.urn]

    def is_stored(self, collection):
        return any(step.spec.urn != URNS.PAR_DO.urn for step in self.readers(collection))

    def stage_outputs(self, collection):
        for step in self.fused_after(collection):
            (output,) = step.outputs.values()
            yield from [output] * self.is_stored(output)
            yield from self.stage_outputs(output)


def run_bundle(graph, source, elements, tick):
    """Returns the encoded elements of each stored collection, and the counters."""
    stored, started = collections.defaultdict(list), []

    def load(collection):
        loaded = []
        for step in graph.fused_after(collection):
            payload = beam_runner_api_pb2.ParDoPayload.FromString(step.spec.payload)
            function, arguments, keywords, *_ = pickler.loads(
                DoFnInfo.from_runner_api(payload.do_fn, None).serialized_dofn_data()
            )
            function.setup()
            function.start_bundle()
            started.append(function)
            (output,) = step.outputs.values()
            coder = graph.is_stored(output) and graph.coder(output)
            loaded.append((function, arguments, keywords, output, coder, load(output)))
        return loaded

    def feed(steps, element):
        for function, arguments, keywords, output, coder, later in steps:
            for result in function.process(element, *arguments, **keywords) or ():
                tick()
                if coder:
                    stored[output].append(coder.encode(result))
                feed(later, result)

    sampler, metrics = statesampler.StateSampler("", CounterFactory()), MetricsContainer("")
    statesampler.set_current_tracker(sampler)
    with sampler.scoped_state("stage", "process", metrics_container=metrics):
        steps = load(source)
        for element in elements:
            feed(steps, element)
        for function in started:
            function.finish_bundle()
    counters = metrics.get_cumulative().counters
    return dict(stored), {key.metric.name: value for key, value in counters.items()}


class Attempt:
    """One try at a bundle, on a new machine. It is killed at the event number `dies_at`."""

    def __init__(self, machines, graph, source, elements, dies_at=None):
        self._disk = Path(tempfile.mkdtemp(dir=machines))
        self.status, self._pid = None, os.fork()
        if self._pid == 0:
            status = 1
            try:
                self._work(machines, graph, source, elements, dies_at)
                status = 0
            except BaseException:
                (self._disk / "error").write_text(traceback.format_exc())
            finally:
                os._exit(status)

    def _work(self, machines, graph, source, elements, dies_at):
        def tick():
            if next(events) == dies_at:
                os.killpg(0, signal.SIGKILL)

        def watch(event, arguments):
            if event == "http.client.send":
                tick()
            path = str(arguments[0]) if event == "open" else ""
            if path.startswith(elsewhere) and not path.startswith(own):
                raise PermissionError(f"{path} is on another machine")

        events, elsewhere = itertools.count(), (str(Path(machines).parent),)
        own = (str(self._disk), *filter(None, sys.path))
        os.setsid()
        os.chdir(self._disk)
        os.environ.update(HOME=str(self._disk), TMPDIR=str(self._disk))
        tempfile.tempdir = None
        sys.addaudithook(watch)
        result = run_bundle(graph, source, elements, tick)
        (self._disk / "result").write_bytes(pickle.dumps(result))

    def has_ended(self):
        if self.status is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            self.status = os.waitstatus_to_exitcode(ended[1])
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        return self.status is not None

    def result(self):
        return pickle.loads((self._disk / "result").read_bytes())

    def error(self):
        path = self._disk / "error"
        return path.read_text() if path.exists() else f"The worker ended with {self.status}."


class Service:
    def __init__(self, graph, seed, machines):
        self.graph, self.machines, self.attempts = graph, machines, []
        self.chance = None if seed is None else random.Random(seed)
        self.counters, self.events = collections.Counter(), collections.Counter()
        self.held = {}

    def run(self):
        waiting = [step for step in self.graph.steps if step.spec.urn != URNS.PAR_DO.urn]
        while waiting:
            step = next(one for one in waiting if self.held.keys() >= {*one.inputs.values()})
            waiting.remove(step)
            (output,) = step.outputs.values()
            self.held[output] = self.shuffle(step)
            self.run_stage(output)

    def shuffle(self, step):
        if step.spec.urn == URNS.IMPULSE.urn:
            return [b""]
        elements = [one for name in step.inputs.values() for one in self.held[name]]
        if self.chance:
            self.chance.shuffle(elements)
        if step.spec.urn == URNS.FLATTEN.urn:
            return elements
        assert step.spec.urn == URNS.GROUP_BY_KEY.urn, step.spec.urn
        (source,) = step.inputs.values()
        keys, groups = self.graph.coder(source).key_coder(), {}
        for key, value in elements:
            groups.setdefault(keys.encode(key), (key, []))[1].append(value)
        return list(groups.values())

    def run_stage(self, source):
        self.held |= {output: [] for output in self.graph.stage_outputs(source)}
        elements, count = self.held[source], self.chance.randint(1, 3) if self.chance else 1
        bundles = [elements[at::count] for at in range(count) if elements[at:]]
        for bundle in bundles if self.graph.fused_after(source) else ():
            stored, counters = self.run_bundle(source, bundle)
            self.counters.update(counters)
            for output, encoded in stored.items():
                self.held[output] += map(self.graph.coder(output).decode, encoded)

    def run_bundle(self, source, bundle):
        def start(dies_at=None):
            self.attempts.append(Attempt(self.machines, self.graph, source, bundle, dies_at))
            return self.attempts[-1]

        trouble = self.chance and self.chance.choice(["repeated", "twins", "killed"])
        if trouble == "repeated":  # Its result was lost on the way.
            self.events["repeated"] += bool(first_to_succeed([start()]))
        elif trouble == "killed":
            first_to_succeed([attempt := start(int(self.chance.expovariate(1 / 20)))])
            self.events["killed" if attempt.status else "repeated"] += 1
        # The slower of two twins is not stopped, and may go on while later stages run.
        self.events["twins"] += trouble == "twins"
        for number in range(ATTEMPTS):
            tried = [start() for _ in range(2 if trouble == "twins" and not number else 1)]
            if winner := first_to_succeed(tried):
                return winner.result()
            self.events["failed"] += 1
        raise Failed(tried[0].error())


def first_to_succeed(attempts):
    while True:
        ended = [attempt for attempt in attempts if attempt.has_ended()]
        winner = next((attempt for attempt in ended if attempt.status == 0), None)
        if winner or len(ended) == len(attempts):
            return winner
        time.sleep(0.005)


def main(path, seed=None):
    # Importing makes no job's state, and once for all attempts is much quicker.
    for name in ("transforms.match", "transforms.checks", "transforms.audit", "storage.gcs"):
        importlib.import_module(f"shardwright.{name}")
    machines = tempfile.mkdtemp(dir=Path(path).parent)
    service = Service(Graph(Path(path).read_bytes()), seed, machines)
    try:
        service.run()
    except Failed as failure:
        sys.exit(str(failure))
    finally:
        for attempt in service.attempts:
            first_to_succeed([attempt])
        shutil.rmtree(machines, ignore_errors=True)
    package = sys.modules["shardwright"].__file__
    print(json.dumps({"counters": service.counters, "events": service.events, "package": package}))


if __name__ == "__main__":
    main(*sys.argv[1:])
