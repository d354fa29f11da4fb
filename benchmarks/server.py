"""Times the embedded server beside another that has the same cohort, then keeps 32 clients on it for a minute.

python benchmarks/server.py COHORT URL      after: cem load COHORT --server URL
"""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx2

from cem.folders.cohort import open_cohort

SEARCHES, CLIENTS, SECONDS = 200, 32, 60


def timed_search(client: httpx2.Client, result: dict) -> tuple[float, list[str]]:
    query = {"patient": result["subject"]["reference"], "code": result["code"]["coding"][0]["code"], "_count": 5000}
    began = time.perf_counter()
    reply = client.get("Observation", params=query).raise_for_status()
    return time.perf_counter() - began, sorted(entry["resource"]["id"] for entry in reply.json()["entry"])


def keep_busy(root: str, results: list[dict]) -> tuple[int, int]:
    """Searches, writes and resets in an episode of its own. Returns its requests and its errors."""
    requests = errors = 0
    with httpx2.Client(trust_env=False, timeout=30) as client:
        episode, end = client.post(f"{root}/episodes").json(), time.monotonic() + SECONDS
        client.base_url = episode["base"]
        while time.monotonic() < end:
            result = random.choice(results)
            try:
                before = timed_search(client, result)[1]
                client.post("Observation", json=result).raise_for_status()
                errors += len(timed_search(client, result)[1]) != len(before) + 1
                client.post(f"{root}/episodes/{episode['id']}/reset").raise_for_status()
            except httpx2.HTTPError:
                errors += 1
            requests += 4
    return requests, errors


def main(cohort: Path, other: str) -> None:
    results = [r for chart in open_cohort(cohort).charts() for r in chart if r["resourceType"] == "Observation"]
    results, began = random.Random(0).sample(results, SEARCHES), time.perf_counter()
    command = [sys.executable, "-m", "cem", "serve", cohort, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base = process.stdout.readline().strip()
            print(f"cem serve checks the cohort and starts in {time.perf_counter() - began:.0f} s")
            ours, theirs = (httpx2.Client(base_url=at, trust_env=False, timeout=60) for at in (base, other))
            pairs = [(timed_search(ours, result), timed_search(theirs, result)) for result in results]
            here, other_server = (median(pair[side][0] for pair in pairs) for side in (0, 1))
            print(f"By patient and code: {here * 1000:.1f} ms, {other_server / here:.0f} times as fast as the other")
            print(f"The same ids in {sum(a[1] == b[1] for a, b in pairs)} of {SEARCHES} searches")
            root, resets = base.removesuffix("/fhir"), []
            for result in results:
                ours.post("Observation", json=result).raise_for_status()
                resets.append(ours.post(f"{root}/episodes/default/reset").raise_for_status().elapsed.total_seconds())
            print(f"A reset takes {median(resets) * 1000:.1f} ms")
            with ThreadPoolExecutor(CLIENTS) as pool:
                requests, errors = map(
                    sum, zip(*pool.map(lambda _: keep_busy(root, results), range(CLIENTS)), strict=True)
                )
            print(f"{CLIENTS} clients for {SECONDS} s: {requests:,} requests, {errors} errors")
        finally:
            process.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
