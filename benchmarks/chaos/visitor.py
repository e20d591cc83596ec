"""A person's trials, driven through the workbench, so that killing it cuts calls short."""

import itertools
import threading
from contextlib import closing, suppress

import httpx2

from agentlab.cases.catalogue import case_named
from agentlab.core.agents import Limits
from agentlab.trials.lifecycle import start_trial
from benchmarks.chaos.cast import CASE
from benchmarks.chaos.provider import Delivery, answer_from

_PAUSE_SECONDS = 0.1
_VISITS_A_PAGE = 50


class Visitor:
    def __init__(self, lab, url, trials):
        self.deliveries = []
        self._trials = [start_trial(lab, case_named(CASE), seed)[0] for seed in range(trials)]
        self._http = httpx2.Client(base_url=url, trust_env=False, timeout=60)
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._visit, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._leaving.set()
        self._thread.join()

    def answer(self):
        with closing(self._http):
            for trial in self._trials:
                page = self._call(trial, "GET", "get-logs", {"deploymentId": "B"})
                self._call(trial, "POST", "submit-answer", answer_from(page))

    def _visit(self):
        """Each asks for a deployment that no other did, so no receipt can stand in for another."""
        most = (Limits().tool_calls - 1) * len(self._trials)
        for number, trial in zip(range(most), itertools.cycle(self._trials)):
            with suppress(httpx2.TransportError):
                self._call(trial, "GET", "get-logs", {"deploymentId": f"visit-{number}"})
                if number % _VISITS_A_PAGE == 0:
                    self._http.get("/experiments")
            if self._leaving.wait(_PAUSE_SECONDS):
                return

    def _call(self, trial, method, route, given):
        response = self._http.request(
            method,
            f"/api/tools/{route}",
            headers={"Authorization": f"Bearer {trial.token}"},
            **{"params" if method == "GET" else "json": given},
        )
        if not response.is_server_error:
            self.deliveries.append(Delivery("person", trial.run.id, given, response.json()))
        return response.json()
