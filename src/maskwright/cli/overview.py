"""What `maskwright --help` prints."""

from typing import Any

from typer.core import TyperGroup

_STAGES = {
    "Train": ("demo", "tokenizer", "prepare", "masks", "pretrain", "finetune"),
    "Measure": ("evaluate", "study", "compare", "report"),
    "Use": ("predict", "fill", "score", "embed", "search", "export", "serve"),
}


class Overview(TyperGroup):
    """The commands in the order of the work. It is plain, since rich would take half its time."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        self.format_options(ctx, formatter)
        formatter.write("\n`maskwright COMMAND --help` lists a command's flags.")

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for stage, names in _STAGES.items():
            with formatter.section(stage):
                formatter.write_dl([(n.ljust(widest), self.commands[n].help) for n in names])
