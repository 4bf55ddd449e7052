import pytest
from support import contents, prose, run_process, write_jsonl

import maskwright


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--width 100 --heads 3", "--heads 3 does not divide --width 100"),
        ("--heads 128 --family bert", "too narrow"),
        ("--heads 128", "heads of an even width"),
        ("--layers 0", "--layers must be above 0"),
        ("--size huge", "--size must be one of"),
        ("--max-length 100000", "--max-length 100000 is past the limit"),
        ("--max-length 2", "--max-length must be at least"),
        ("--width 640000", "GB of memory"),
        ("--vocab-size 10", "--vocab-size must be"),
        ("--steps 5 --minutes 1", "not --steps and --minutes"),
        ("--steps 0", "--steps must be above 0"),
        ("--steps 1.5", "--steps must be a whole number"),
        ("--steps many", "--steps must be a number"),
        ("--lr nan", "--lr must be a number"),
        ("--seed -1", "--seed must be 0 or more"),
        ("--dropout 1", "--dropout must be"),
        ("--mask-rate 15", "--mask-rate must be above 0 and at most 1"),
        ("--mask-rate -0.1", "--mask-rate must be"),
        ("--mask-share 0.8 --random-share 0.3", "exceed 1"),
        ("--masking typhoon --mask-rate 0.7", "--typhoon-spread"),
        ("--masking static --mask-rate-end 0.1", "--mask-rate-end"),
        ("--masking spam", "did you mean 'span'"),
        ("--nsp", "--nsp needs --format"),
        ("--weights 1,2", "--weights needs one number for each"),
        ("--keep-layers 1", "no --from"),
        ("--warmup-steps 10", "--warmup-steps needs"),
        ("--device abacus", "--device abacus"),
        ("--text nothing", "no column 'nothing'"),
        ("--valid missing.txt", "missing.txt: no such file"),
        ("--config missing.toml", "missing.toml: cannot be read"),
        ("--from ./no/such/model", "no such folder"),
        ("--batchsize 3", "--batch-size"),
        ("--from {trained} --max-length 8193", "past the limit of 8192"),
        ("--from {trained} --max-length 8 --max-positions 8", "is below the 32"),
        ("--from {trained} --size base", "--size cannot be set"),
        ("--from {trained} --vocab-size 900", "--vocab-size cannot be set"),
        ("--from {trained} --keep-layers 3", "--keep-layers must be 1 to 2"),
        ("--from {trained}/checkpoints", "has no config.json"),
        ("--tokenizer {trained} --valid {corpus}", "all of its text is also in the held-out text"),
        ("--from nobody/no-such-model", "nobody/no-such-model"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(cli, corpus, trained, tmp_path, flags, cause):
    arguments = [word.format(trained=trained, corpus=corpus) for word in flags.split()]
    cli("pretrain", corpus, "--out", tmp_path / "runs/a", *arguments).assert_refused(cause)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "holds no text"),
        (bytes(range(256)) * 9, "binary"),
        (b"One sentence", "too little"),
    ],
)
def test_a_bad_corpus_is_refused(cli, tmp_path, content, cause):
    path = tmp_path / "corpus.txt"
    if content is not None:
        path.write_bytes(content)
    cli("pretrain", path, "--out", tmp_path / "run").assert_refused(path, cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["thesis.txt", "settings.json"])
@pytest.mark.parametrize("command", ["pretrain", "prepare", "train", "extend", "demo"])
def test_an_out_that_holds_something_else_is_untouched(
    cli, corpus, trained, tmp_path, command, name
):
    arguments = {
        "pretrain": ["pretrain", corpus],
        "prepare": ["prepare", corpus, "--tokenizer", trained],
        "train": ["tokenizer", "train", corpus],
        "extend": ["tokenizer", "extend", trained, corpus],
        "demo": ["demo"],
    }[command]
    (tmp_path / name).write_text('{"mine": true}')
    cli(*arguments, "--out", tmp_path).assert_refused(tmp_path, "holds something else")
    cli(*arguments, "--out", tmp_path / name).assert_refused("is a file")
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": true}'}


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair"])
def test_pairs_from_one_document_are_refused(cli, tokenizer_folder, tmp_path, name):
    corpus = write_jsonl(tmp_path / "a.jsonl", [" ".join(prose()[:50])])
    flags = [corpus, "--tokenizer", tokenizer_folder, "--format", name]
    cli("pretrain", *flags, "--out", tmp_path / "run").assert_refused(
        "next-sentence", "one document"
    )
    cli("masks", *flags).assert_refused("one document")
    assert not (tmp_path / "run").exists()


def test_a_corpus_prepared_with_another_tokenizer_is_refused(cli, corpus, trained, tmp_path):
    other, prepared = tmp_path / "other", tmp_path / "prepared"
    maskwright.train_tokenizer(corpus, other, vocab_size=700, sample_mb=0.1)
    maskwright.prepare(corpus, other, prepared)
    for arguments in (
        ["pretrain", prepared, "--from", trained, "--out", tmp_path / "run"],
        ["pretrain", prepared, "--tokenizer", trained, "--out", tmp_path / "run"],
        ["evaluate", trained, prepared],
        ["masks", prepared, "--tokenizer", trained],
    ):
        cli(*arguments).assert_refused(prepared, "another tokenizer")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("mask_rat = 0.2", "did you mean 'mask_rate'"), ("lr = 'x'", "a number"), ("lr =", "line 1")],
)
def test_a_bad_config_file_is_refused(cli, corpus, tmp_path, content, cause):
    path = tmp_path / "a.toml"
    path.write_text(content + "\n")
    cli("pretrain", corpus, "--dry-run", "--config", path).assert_refused(path, cause)


def test_fill_needs_a_mask(cli, trained):
    cli("fill", trained, "Nothing is missing.").assert_refused("no mask")


def test_a_real_process_prints_one_line(tmp_path):
    done = run_process("pretrain", tmp_path / "missing", "--out", tmp_path / "run")
    assert (done.status, done.err) == (
        2,
        f"error: {tmp_path / 'missing'}: no such file or folder\n",
    )
