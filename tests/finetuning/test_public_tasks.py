"""Public fine-tuned models, against what follows from transformers' own logits."""

import pytest
import torch
import transformers
from seqeval.metrics.sequence_labeling import get_entities
from support import DATA, needs_data, slow

import maskwright

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PASSAGE = (
    "🙂 Zoë Baird founded the Café Müller in Zürich in 1987, after nine years with the "
    "New York Philharmonic. It closed in 2004, when she moved to 東京 to teach the cello."
)
QUESTIONS = ["When did the café open?", "What does she teach?", "Who is the king of Spain?"]


@needs_data
@pytest.mark.hub(SST2)
@pytest.mark.slow
def test_sst2_has_its_published_accuracy(cli):
    done = cli("evaluate", SST2, DATA / "glue/SST-2/dev.tsv", "--json")
    assert (done.json["examples"], round(done.json["accuracy"], 4)) == (872, 0.9106)
    assert "0 = NEGATIVE, 1 = POSITIVE" in done.err


@pytest.mark.hub("dslim/bert-base-NER")
def test_entities_follow_from_the_logits():
    name = "dslim/bert-base-NER"
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(PASSAGE, return_tensors="pt")
    shares = model(**inputs).logits[0].softmax(-1).detach()
    firsts = shares[[inputs.word_to_tokens(w).start for w in range(inputs.word_ids()[-2] + 1)]]
    tags = [model.config.id2label[index] for index in firsts.argmax(1).tolist()]
    expected = [
        (kind, inputs.word_to_chars(a).start, inputs.word_to_chars(b).end, firsts[a : b + 1])
        for kind, a, b in get_entities(tags)
    ]
    (said,) = maskwright.predict(name, [PASSAGE])
    assert [(e.label, e.start, e.end) for e in said.entities] == [one[:3] for one in expected]
    scores = [one[3].amax(1).mean().item() for one in expected]
    assert [entity.score for entity in said.entities] == pytest.approx(scores, abs=1e-4)
    assert ("Zürich", "LOC") in [(entity.text, entity.label) for entity in said.entities]


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    ["distilbert/distilbert-base-cased-distilled-squad", slow("deepset/roberta-base-squad2")],
)
def test_answers_follow_from_the_logits_over_all_windows(name):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [{"question": question, "context": PASSAGE} for question in QUESTIONS]
    said = maskwright.predict(name, rows, max_length=40, stride=12, threshold=0.0)
    for question, ours in zip(QUESTIONS, said, strict=True):
        whole = tokenizer(question, PASSAGE, return_offsets_mapping=True)
        ids, lead = whole["input_ids"], whole.sequence_ids().index(1)
        room, spans, nulls = 40 - lead - 1, [], []
        for first in range(lead, len(ids) - 1 - room + 12, 12):
            part = ids[:-1][first : first + room]
            with torch.no_grad():
                logits = model(torch.tensor([[*ids[:lead], *part, ids[-1]]]))
            starts, ends = logits.start_logits[0].tolist(), logits.end_logits[0].tolist()
            nulls.append(starts[0] + ends[0])
            offsets = whole["offset_mapping"][first:]
            spans += [
                (starts[lead + i] + ends[lead + j], offsets[i][0], offsets[j][1])
                for j in range(len(part))
                for i in range(max(0, j - 29), j + 1)
            ]
        logit, start, end = max(spans)
        assert len(nulls) > 1 and ours.no_answer_score == pytest.approx(
            min(nulls) - logit, abs=1e-3
        )
        assert ours.answer == (PASSAGE[start:end] if min(nulls) <= logit else "")
    assert said[0].answer == "1987" and (said[2].answer == "" or "squad2" not in name)
