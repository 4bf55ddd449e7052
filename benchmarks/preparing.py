"""Preparing 100 MB and 1 GB of text beside `datasets.map`, then starting to train on each.

    python benchmarks/preparing.py CORPUS... [--megabytes 100 1000]

It needs Linux and the `benchmarks` extra. CORPUS is first measured as it is. The larger texts are
its paragraphs drawn into new documents, so their vocabulary is no larger than its own. Our time is
the whole command's, and memory is the peak of all its processes together. The peer's time is that
of one map alone, which tokenizes and groups text already in Arrow. It skips the largest text.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

TOKENIZER = "distilbert/distilroberta-base"
LENGTH, STEPS = 512, 20
MASKWRIGHT = [sys.executable, "-m", "maskwright"]


def write_texts(corpus, sizes, folder):
    from maskwright.corpus.documents import RawCorpus

    documents = list(RawCorpus(corpus))
    paragraphs = [line for text in documents for line in text.split("\n")]
    rng = random.Random(0)

    def drawn(size):
        while size > 0:
            text = "\n".join(rng.choices(paragraphs, k=rng.randint(2, 30)))
            size -= len(text.encode())
            yield text

    paths = []
    for texts in (documents, *(drawn(size * 1e6) for size in sizes)):
        paths.append(folder / f"{len(paths)}.jsonl")
        with paths[-1].open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    return paths


def peer(path, out, processes):
    import datasets
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(TOKENIZER)

    def blocks(batch):
        ids = list(chain.from_iterable(e.ids for e in tokenizer.encode_batch_fast(batch["text"])))
        return {"input_ids": [ids[i : i + LENGTH] for i in range(0, len(ids), LENGTH)]}

    with Path(path).open(encoding="utf-8") as lines:
        datasets.Dataset.from_list(list(map(json.loads, lines))).save_to_disk(out)
    rows, started = datasets.load_from_disk(out), time.perf_counter()
    rows.map(blocks, batched=True, remove_columns=["text"], num_proc=int(processes) or None)
    print(time.perf_counter() - started)


def resident_bytes(pid):
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        lists = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(map(resident_bytes, " ".join(lists).split()))
    return 0


def measured(*command, first_written=None):
    """Seconds, to the end or until that file has something in it, and peak GB."""
    started, peak, reached = time.perf_counter(), 0, None
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            if first_written and first_written.exists() and first_written.stat().st_size:
                reached = reached or time.perf_counter()
            time.sleep(0.05)
        output.seek(0)
        assert process.returncode == 0, output.read()
    return (reached or time.perf_counter()) - started, peak / 1e9


def main(corpus, sizes, folder):
    paths = write_texts(corpus, sizes, folder)
    for path in paths:
        size, out, run = path.stat().st_size, path.with_suffix(""), path.with_suffix(".run")
        seconds, peak = measured(
            *MASKWRIGHT, "prepare", path, "--tokenizer", TOKENIZER, "--out", out
        )
        stored = sum(file.stat().st_size for file in out.iterdir())
        print(f"\n{size / 1e6:,.0f} MB")
        print(
            f"  prepare: {seconds:.1f} s, {size / 1e6 / seconds:.1f} MB/s, {peak:.2f} GB; "
            f"the output is {stored / size:.0%} of the input"
        )
        for processes in (0, os.cpu_count()) if path != paths[-1] else ():
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "--peer", path, cache, str(processes)]
                theirs = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            print(
                f"  datasets.map with {'processes' if processes else 'threads'}: {theirs:.1f} s, "
                f"{size / 1e6 / theirs:.1f} MB/s; ours is {theirs / seconds:.2f}x"
            )
        training = *MASKWRIGHT, "pretrain", out, "--out", run, "--steps", STEPS
        seconds, peak = measured(*training, first_written=run / "metrics.jsonl")
        print(f"  pretrain: first step after {seconds:.1f} s; {peak:.2f} GB over {STEPS} steps")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        sys.exit(peer(*sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.corpus, arguments.megabytes, Path(scratch))
