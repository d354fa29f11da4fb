"""The settings of a run. They are public, so none may be chosen by looking at private output."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tokenizer.errors import InputError
from tokenizer.toml_files import CONFIGS, find_toml, read_toml

Statement = Annotated[str, Field(min_length=1, max_length=1000)]


class Settings(BaseModel):
    """`configs/default.toml` explains each, and holds the defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    epsilon: Annotated[float, Field(ge=0.1, le=50)]
    delta: Annotated[float, Field(ge=1e-10, le=1e-3)]
    no_privacy: bool = False
    total_epsilon: Annotated[float, Field(gt=0)] | None = None
    spending_record: Annotated[str, Field(min_length=1)] | None = None
    id_space: Statement | None = None
    source: Statement | None = None
    purpose: Statement | None = None
    operator: Statement | None = None
    ignore_splits: bool
    max_unreadable: Annotated[float, Field(ge=0, le=1)]
    max_epochs: Annotated[float, Field(gt=0, le=1000)]
    max_events: Annotated[float, Field(ge=1)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    context: Annotated[int, Field(ge=8, le=4096)]
    device: Literal["auto", "cpu"]
    mixed_precision: bool
    name_model: Annotated[str, Field(min_length=1)] | None = None
    width: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] | None = None
    layers: Annotated[int, Field(ge=1, le=24)] | None = None
    sample_rate: Annotated[float, Field(ge=1e-4, le=1)] | None = None


def default_settings() -> Settings:
    """Those of `configs/default.toml`."""
    return Settings.model_validate(read_toml(CONFIGS / "default.toml"))


def choose_settings(
    config: str | PathLike[str] | None,
    *,
    epsilon: float | None,
    delta: float | None,
    no_privacy: bool = False,
    total_epsilon: float | None = None,
) -> dict[str, Any]:
    """The settings that the user stated, checked. A config states all but the budget, through the defaults."""
    defaults = default_settings().model_dump()
    chosen: dict[str, Any] = {}
    if config is not None:
        path = find_toml(config, CONFIGS)
        stated = read_toml(path)
        if "no_privacy" in stated:
            raise InputError(f"{path} sets no_privacy, which only the flag --no-privacy can; remove the line.")
        _check(defaults | stated, f"{path}: ")
        if "spending_record" in stated:
            stated["spending_record"] = str((path.parent / Path(stated["spending_record"]).expanduser()).resolve())
        budget = ("epsilon", "delta", "no_privacy", "total_epsilon")
        chosen = {name: value for name, value in defaults.items() if name not in budget} | stated
    flags = {"epsilon": epsilon, "delta": delta, "no_privacy": no_privacy or None, "total_epsilon": total_epsilon}
    chosen |= {name: value for name, value in flags.items() if value is not None}
    _check(defaults | chosen, "--")
    if no_privacy and "total_epsilon" in chosen:
        raise InputError("A run with --no-privacy has no epsilon to hold to --total-epsilon; leave out one of them.")
    return chosen


def _check(values: dict[str, Any], where: str) -> None:
    try:
        Settings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = fault["loc"][0]
        if fault["type"] == "extra_forbidden":
            known = ", ".join(field for field in Settings.model_fields if field != "no_privacy")
            raise InputError(f"{where}{name} is not a setting; use one of {known}.") from None
        name = str(name).replace("_", "-") if where == "--" else name
        raise InputError(f"{where}{name} {fault['msg'].removeprefix('Input ')}; correct it.") from None
