"""The arguments that several commands take."""

from typing import Annotated

import typer

Corpus = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Files, folders or prepared corpora.")
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub name, model folder, run folder or checkpoint.")
]
Out = Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the result.")]
Tokenizer = Annotated[str, typer.Option(metavar="MODEL", help="A model or a tokenizer folder.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides what is drawn.")]
Config = Annotated[
    str | None, typer.Option(metavar="FILE.toml", help="Settings; flags win over them.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file or folder of texts.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the run that is in --out, and start afresh.")
]
