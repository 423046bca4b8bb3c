"""What every command does: read flags and a config file, and end a failure in one line."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import tyro
import yaml
from pydantic import ValidationError, field_validator, model_validator

from transprompt.config import S3_ENDPOINT_VARIABLE, Options, describe
from transprompt.errors import InputError, first_line


class Command(Options):
    name: ClassVar[str]

    config: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """A YAML file of settings, named as the flags are. A flag wins over the file."""
    s3_endpoint: Annotated[str | None, tyro.conf.arg(metavar="URL")] = None
    """The server for s3:// paths, if it is not Amazon's. The default is $AWS_ENDPOINT_URL."""

    @field_validator("s3_endpoint")
    @classmethod
    def _refuse_credentials(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^@?]+", url):
            raise ValueError("give a plain address such as http://host:9000. Credentials go in the AWS variables.")
        return url

    @model_validator(mode="wrap")
    @classmethod
    def _end_in_one_line(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        # tyro would draw pydantic's whole report.
        try:
            return validate(values)
        except ValidationError as error:
            sys.exit(f"error: {describe(error)}")

    def run(self) -> None:
        raise NotImplementedError

    @classmethod
    def main(cls, arguments: list[str] | None = None) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        signal.signal(signal.SIGTERM, _interrupt)
        try:
            command = cls.parse(sys.argv[1:] if arguments is None else arguments)
            if command.s3_endpoint:
                os.environ[S3_ENDPOINT_VARIABLE] = command.s3_endpoint
            command.run()
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError) as error:
            sys.exit(f"error: {first_line(error)}")
        except KeyboardInterrupt as interrupt:
            sys.exit(128 + next(iter(interrupt.args), signal.SIGINT))

    @classmethod
    def parse(cls, arguments: list[str]) -> Command:
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--config")
        file = early.parse_known_args(arguments)[0].config
        return tyro.cli(
            cls, args=arguments, prog=f"transprompt {cls.name}", default=cls.of(**(_read_config(file) if file else {}))
        )


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _read_config(file: str) -> dict[str, Any]:
    try:
        values = yaml.safe_load(Path(file).read_bytes()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold settings, such as `epochs: 5`.")
    return {str(key).replace("-", "_"): value for key, value in values.items()}
