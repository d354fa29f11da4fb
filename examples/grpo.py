"""Reinforcement learning with TRL's GRPO trainer on `cem.environment`. It goes on from `fine_tune.py`:

python examples/grpo.py work/model work/train work/cohort work/grpo
"""

from functools import partial
from pathlib import Path

import typer
from datasets import Dataset
from local_model import LocalModel
from trl import GRPOConfig, GRPOTrainer

import cem


def play(agent: LocalModel, episode, temperature: float) -> dict:
    """One rollout as one sequence of tokens. `env_mask` keeps the tools' replies out of the loss."""
    prompt, completion, is_the_models = agent.prompt(episode.messages, episode.tools), [], []
    while True:
        said, message = agent.reply(prompt + completion, temperature)
        completion, is_the_models = completion + said, is_the_models + [1] * len(said)
        answers = episode.step(message)
        heard = [] if episode.done else agent.tokenizer.encode("\n") + agent.prompt(answers)
        if episode.done or len(prompt + completion + heard) > agent.context:
            reward = episode.grade().reward
            return {"prompt_ids": prompt, "completion_ids": completion, "env_mask": is_the_models, "reward": reward}
        completion, is_the_models = completion + heard, is_the_models + [0] * len(heard)


def rollouts(agent: LocalModel, environment, tasks: list[str], trainer: GRPOTrainer) -> dict:
    """The trainer names each task once for every attempt that it wants."""
    played = []
    for task in tasks:
        with environment.reset(task) as episode:
            played.append(play(agent, episode, trainer.args.temperature))
    agent.network.train()
    return {name: [rollout[name] for rollout in played] for name in played[0]} | {"logprobs": None}


def graded(reward: list[float], **_: object) -> list[float]:
    return reward


def main(
    model: str,
    tasks: Path,
    cohort: Path,
    out: Path,
    steps: int = 2,
    attempts: int = 4,
    context: int = 640,
    judge: str | None = None,
    judge_model: str | None = None,
) -> None:
    agent = LocalModel(model, context=context)
    settings = GRPOConfig(
        output_dir=out,
        max_steps=steps,
        num_generations=attempts,
        per_device_train_batch_size=1,  # to spare memory
        gradient_accumulation_steps=attempts,
        learning_rate=1e-5,
        bf16=agent.network.device.type == "cuda",
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
    )
    with cem.environment(tasks, cohort=cohort, judge=judge, judge_model=judge_model) as environment:
        trainer = GRPOTrainer(
            agent.network,
            reward_funcs=graded,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": list(environment.tasks)}),
            processing_class=agent.tokenizer,
            rollout_func=partial(rollouts, agent, environment),
        )
        trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    typer.run(main)
