"""How the commands show their help, and answer an unknown command or flag."""

import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

from runner.errors import choose_from, closest


class _WithExamples:
    """Prints the epilog as examples, a line each. They are never wrapped, so that they can be pasted."""

    epilog: str | None

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        lines = (self.epilog or "").splitlines()
        with formatter.section("Examples" if lines[1:] else "Example"):
            formatter.write("".join(f"  {line}\n" for line in lines))


class CliCommand(_WithExamples, TyperCommand):
    """A command whose help shows each argument by its `metavar` alone. Typer would add its Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        names = (each.metavar if each.required else f"[{each.metavar}]" for each in self._arguments())
        return ["[OPTIONS]", *names]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = self._arguments()
        sections: dict[str, list[Any]] = {"Arguments": [(each.metavar, each.help) for each in arguments]}
        options: list[Any] = [each for each in self.get_params(ctx) if each not in arguments]
        for option in options:
            title = getattr(option, "rich_help_panel", None) or "Options"
            flags, text = option.get_help_record(ctx)
            sections.setdefault(title, []).append((flags, re.sub(r"(\d+)<=x<=(\d+)", r"from \1 to \2", text)))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # The class of this error is private to Typer in some versions.
            unknown: Any = error
            if getattr(unknown, "possibilities", None):
                flags = {flag.lstrip("-"): flag for each in self.params for flag in each.opts if flag[:2] == "--"}
                close = closest(unknown.option_name.lstrip("-"), flags)
                unknown.possibilities = [flags[close]] if close else None
            raise

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]


class CliGroup(_WithExamples, TyperGroup):
    """The `runner` command itself."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) not in self.commands:
            is_job = name.lower().endswith((".yaml", ".yml"))
            advice = f"to run that job, write: runner run {name}" if is_job else choose_from(name, self.commands)
            ctx.fail(f"unknown command '{name}'; {advice}")
        return super().resolve_command(ctx, args)
