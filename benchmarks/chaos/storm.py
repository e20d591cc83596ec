"""One experiment under a seeded series of SIGKILLs, and then `experiment resume`."""

import json
import random
import socket
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import exists, func, select

from agentlab.core.errors import LabError
from agentlab.core.settings import Settings
from agentlab.runner.jobs import ACTIVE
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded
from agentlab.store.tables import jobs, runs
from benchmarks.chaos.cast import CASE, write_agents
from benchmarks.chaos.checks import Testimony
from benchmarks.chaos.fleet import Postgres, Service
from benchmarks.chaos.provider import Delivery, Provider
from benchmarks.chaos.remains import Remains
from benchmarks.chaos.visitor import Visitor
from tests.support.commands import PATIENCE, Commands
from tests.support.images import docker
from tests.support.model_server import ModelServer

_VICTIMS = ("worker", "PostgreSQL", "workbench", "worker", "PostgreSQL", "worker")
_TO_SETTLE_SECONDS = 15
_STANDING = select(
    select(func.count())
    .where(runs.c.verdict.in_(["pass", "fail"]), runs.c.agent_kind != "person")
    .where(runs.c.agent_name != "constant")
    .scalar_subquery(),
    exists().where(ACTIVE),
    exists().where(jobs.c.status == "running"),
)


@dataclass(frozen=True)
class Weather:
    """There is a worker for each of `sandboxes`. Docker's needs `image`."""

    seed: int
    agents: list[str]
    repeats: int
    kills: int
    sandboxes: list[str]
    image: str | None = None

    @property
    def runs(self):
        return len(self.agents) * self.repeats


@contextmanager
def weathered(weather, folder, say):
    """The storm once it has passed, with its workers and database still up to be examined."""
    (project := folder / "project").mkdir()
    settings, mark = Settings(home=folder / "home"), f"chaos-{uuid.uuid4().hex}"
    remains = Remains(project, mark, weather.image and f"agentlab-test-{mark}")
    with ExitStack() as held:
        if remains.image:
            docker("tag", weather.image, remains.image)
            held.callback(docker, "image", "rm", remains.image)
        held.callback(remains.clear)
        held.callback(embedded.stop, settings.home)
        held.enter_context(chdir(project))
        lab = open_lab(settings)
        held.enter_context(closing(lab.database))
        agentlab = held.enter_context(Commands(settings, cold=False))
        storm = Storm(weather, lab, agentlab, remains, say)
        held.callback(storm.flowing.set)
        server = held.enter_context(ModelServer(Provider(weather.seed, storm.hear)))
        storm.blow(write_agents(project, weather.agents, server.url, mark))
        yield storm


class Storm:
    def __init__(self, weather, lab, agentlab, remains, say):
        self.lab, self.kills, self.resumes = lab, Counter(), 0
        self.flowing = threading.Event()
        self._weather, self._agentlab, self._remains, self._say = weather, agentlab, remains, say
        self._random = random.Random(weather.seed)
        self._heard, self._judged, self._active, self._running = [], 0, True, False
        self._diary = remains.folder.parent / "diary.jsonl"
        self._diary.touch()
        agentlab.environment["CHAOS_DIARY"] = str(self._diary)
        if remains.image:
            agentlab.environment["AGENTLAB_SANDBOX_IMAGE"] = remains.image
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._postgres = Postgres(lab.settings.home)
        self._workbench = Service(agentlab, "serve", "--port", self._port, ready="workbench is at")
        self._workers = [
            Service(agentlab, program="agentlab-worker", ready="Taking jobs", AGENTLAB_SANDBOX=each)
            for each in weather.sandboxes
        ]
        self._services = [self._workbench, *self._workers]

    def hear(self, heard):
        """Answers wait while the storm is behind, or the experiment would outrun it."""
        self._heard.append(heard)
        if heard.is_last:
            self.flowing.wait()

    def blow(self, agents):
        weather, url = self._weather, f"http://127.0.0.1:{self._port}"
        size = ("--case", CASE, "--repeats", weather.repeats, "--seed", weather.seed)
        queued = self._agentlab("compare", *agents, *size, "--all-runs", "--queue")
        assert queued.code == 0, queued.stderr
        with Visitor(self.lab, url, trials=1 + weather.kills // 10) as visitor:
            for judged, victims in self._bursts():
                self._tend_until(partial(self._is_time, judged))
                self.flowing.set()
                time.sleep(self._random.uniform(0, 0.3))
                for kind, victim in victims:
                    victim.kill(self._random)
                    self.kills[kind] += self._judged < weather.runs
                    time.sleep(self._random.uniform(0, 0.2))
            self._tend_until(lambda: self._are_all_up() and not self._active)
        visitor.answer()
        self.resumes += 1
        resume = self._agentlab.start("experiment", "resume", "latest")
        self._tend_until(lambda: resume.poll() is not None)
        resumed = self._agentlab.finish(resume)
        assert resumed.code == 0, resumed.stdout + resumed.stderr
        spared = [each.process.pid for each in self._services]
        self._remains.wait(spared, _TO_SETTLE_SECONDS)
        noted = map(json.loads, self._diary.read_text().splitlines())
        self.testimony = Testimony(
            heard=self._heard,
            deliveries=[*(Delivery("program", **each) for each in noted), *visitor.deliveries],
            resumes=self.resumes,
            complaints=[complaint for each in self._services for complaint in each.complaints],
            remains=self._remains,
            spared=spared,
        )

    def _bursts(self):
        """Up to three victims at a time, each burst after so many judged runs."""
        weather, random, bursts = self._weather, self._random, []
        kinds = [_VICTIMS[number % len(_VICTIMS)] for number in range(weather.kills)]
        random.shuffle(kinds)
        pools = {"worker": self._workers, "workbench": [self._workbench]}
        for kind in kinds:
            blow = kind, random.choice(pools.get(kind, [self._postgres]))
            if bursts and blow not in bursts[-1] and len(bursts[-1]) < 3 and random.random() < 0.25:
                bursts[-1].append(blow)
            else:
                bursts.append([blow])
        moments = sorted(1 + random.randrange(weather.runs * 9 // 10) for _ in bursts)
        return zip(moments, bursts, strict=True)

    def _is_time(self, judged):
        """Once so many runs are judged, and every service is up to be killed."""
        if self._judged < judged:
            self.flowing.set()
        else:
            self.flowing.clear()
        if self._judged >= self._weather.runs:
            return True
        if not self._active:
            self.resumes += 1
            self._agentlab("experiment", "resume", "latest", "--queue")
        return self._judged >= judged and self._running and self._are_all_up()

    def _are_all_up(self):
        return all(each.up.is_set() for each in self._services)

    def _tend_until(self, condition):
        judged, since = self._judged, time.monotonic()
        while True:
            for each in (self._postgres, *self._services):
                each.tend()
            if self._look() and condition():
                return
            self._say(
                f"{self.kills.total()}/{self._weather.kills} kills, "
                f"{self._judged:,}/{self._weather.runs:,} judged, {self.resumes} resumes",
                often=True,
            )
            if self._judged > judged:
                judged, since = self._judged, time.monotonic()
            assert time.monotonic() - since < PATIENCE, "the experiment is stuck"
            time.sleep(0.1)

    def _look(self):
        try:
            with self.lab.database.reading() as connection:
                self._judged, self._active, self._running = connection.execute(_STANDING).one()
        except LabError:
            return False
        return True
