"""Other people's files, in the folder that AGENTLAB_PUBLIC_DATA names."""

import gzip
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.support.importing import imported

DATA = os.environ.get("AGENTLAB_PUBLIC_DATA")
KNOWN = {
    "lnav/logfile_docker_compose.0": {"log": 22, "redis-1": 12, "web-1": 10},
    "lnav/logfile_docker_compose_with_ts.0": {"log": 22, "2024-04-25T05:32:35.584725130Z": 1},
    "lnav/logfile_journald.json": {"log": 2, "2018-08-21T14:04:21.221373Z": 2},
    "lnav/logfile_logfmt.0": {"log": 5, "error": 2, "info": 2, "warn": 1},
    "lnav/logfile_postgres.1": {"log": 5, "error": 2, "2025-04-11T22:14:12.837Z": 1},
    "lnav/logfile_otel_collector.jsonl": {"log": 11},
    "lnav/playground_access_log": {"http": 2492, 500: 152},
    "holmesgpt/crashpod_python.log": {"log": 40, None: 5, "debug": 20, "info": 13, "error": 1},
    "otel-contrib/containerd.log": {"log": 7},
    "otel-contrib/docker-json-file.log": {"log": 6},
    "fluent-bit/java_go_multiline.log": {"log": 5, None: 5},
    "mitmproxy-har/firefox.har": {"http": 14, 200: 10, 304: 4},
    "mitmproxy-har/with-bom.har": {"http": 1},
    "otlp/logs.json": {"log": 1, "2018-12-13T14:51:00.300000000Z": 1},
}


@pytest.mark.skipif(not DATA, reason="AGENTLAB_PUBLIC_DATA names no folder of public files")
@pytest.mark.parametrize("name", KNOWN)
def test_a_public_file_gives_its_known_answer(tmp_path, name):
    content = Path(DATA, name).read_bytes()
    _, records = imported(tmp_path, content)
    counts = Counter(r["response"]["status"] for r in records if "response" in r)
    counts.update(
        r[k] for r in records for k in ("kind", "service", "level", "timestamp") if k in r
    )
    from_windows = content.decode("utf-8-sig").replace("\n", "\r\n").encode("utf-16")

    assert {key: counts[key] for key in KNOWN[name]} == KNOWN[name]
    assert imported(tmp_path, gzip.compress(from_windows))[1] == records
