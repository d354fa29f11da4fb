"""cem's episodes for `verifiers` 0.4: a taskset, with a harness that plays each episode in this process.

PYTHONPATH=examples vf-eval verifiers_taskset --env.taskset.tasks cem-tasks --env.taskset.cohort cem-cohort \
    --model NAME --client.base-url URL --client.api-key-var CEM_AGENT_KEY --no-push
"""

import asyncio
import atexit
from functools import cache
from pathlib import Path

import httpx2
import verifiers.v1 as vf

import cem

__all__ = ["CemEnv", "CemHarness", "CemTaskset"]


@cache
def world(tasks: Path, cohort: Path, judge: str | None, judge_model: str | None):
    """One server in each process, for all its rollouts."""
    environment = cem.environment(tasks, cohort=cohort, judge=judge, judge_model=judge_model)
    atexit.register(environment.close)
    return environment


class CemData(vf.TaskData):
    tasks: Path
    cohort: Path
    judge: str | None = None
    judge_model: str | None = None


class CemTask(vf.Task[CemData]):
    @vf.reward
    async def reward(self, trace: vf.Trace) -> float:
        return trace.info["grade"]["reward"]

    @vf.metric
    async def passed(self, trace: vf.Trace) -> float:
        return float(trace.info["grade"]["passed"])


class CemTasksetConfig(vf.TasksetConfig):
    tasks: Path = Path("cem-tasks")
    cohort: Path = Path("cem-cohort")
    judge: str | None = None
    judge_model: str | None = None


class CemTaskset(vf.Taskset[CemTask, CemTasksetConfig]):
    def load(self) -> list[CemTask]:
        # The real prompt may name the episode's own address, so the harness takes it from the episode.
        options = {"tasks": self.config.tasks.resolve(), "cohort": self.config.cohort.resolve()}
        options |= {"judge": self.config.judge, "judge_model": self.config.judge_model}
        return [
            CemTask(CemData(name=task, prompt=task, **options), self.config.task) for task in world(**options).tasks
        ]


class CemHarness(vf.Harness[vf.HarnessConfig]):
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data) -> vf.ProgramResult:
        """`endpoint` is where verifiers records each call, and passes it on to the model."""
        client = httpx2.AsyncClient(headers={"Authorization": f"Bearer {secret}"}, timeout=None, trust_env=False)
        environment = world(tasks=data.tasks, cohort=data.cohort, judge=data.judge, judge_model=data.judge_model)
        with await asyncio.to_thread(environment.reset, data.name) as episode:
            request = {"model": ctx.model} | ({"tools": episode.tools} if episode.tools else {})
            try:
                while not episode.done:
                    reply = await client.post(
                        f"{endpoint}/chat/completions", json=request | {"messages": episode.messages}
                    )
                    if reply.is_error:  # at a limit on turns or tokens the grade stands; after a fault there is none
                        return vf.ProgramResult(1, "", reply.text)
                    await asyncio.to_thread(episode.step, reply.json()["choices"][0]["message"])
            finally:
                grade = await asyncio.to_thread(episode.grade)
                trace.info["grade"] = {"passed": grade.passed, "reward": grade.reward, "faults": grade.faults}
                await client.aclose()
        return vf.ProgramResult(0, "", "")


class CemEnvConfig(vf.EnvConfig):
    # The default runtime is a hosted sandbox, which could not reach the episodes.
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())


class CemEnv(vf.Env[CemEnvConfig]):
    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        await agents.agent.run(task)
