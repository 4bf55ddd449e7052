"""Training in a real Jupyter kernel."""

import pytest
from jupyter_client.manager import start_new_kernel
from toys import toy_rows


@pytest.fixture(scope="module")
def kernel(untrained):
    manager, client = start_new_kernel(kernel_name="python3")
    rows = toy_rows("classification")
    client.execute_interactive(f"import maskwright; model, rows = {str(untrained)!r}, {rows}")
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def outputs_of(client, code, hook=lambda message: None):
    messages = []
    client.execute_interactive(
        code, timeout=120, output_hook=lambda one: (messages.append(one), hook(one))
    )
    return [(one["msg_type"], one["content"]) for one in messages]


def test_one_bar_moves_to_its_end_and_the_result_is_a_line(kernel):
    outputs = outputs_of(kernel[1], "maskwright.finetune(model, rows, epochs=3)")
    bars = [content for kind, content in outputs if kind.endswith("display_data")]
    assert [kind for kind, _ in outputs].count("display_data") == 1 and len(bars) > 2
    assert len({bar["transient"]["display_id"] for bar in bars}) == 1
    assert bars[-1]["data"]["text/html"].startswith('<progress value="1.000"')
    assert "step 21 " in bars[-1]["data"]["text/plain"]
    (result,) = (content for kind, content in outputs if kind == "execute_result")
    assert result["data"]["text/plain"].startswith("Finetuned(task='classification', accuracy=")


def test_the_stop_button_saves_a_run_that_then_resumes(kernel, tmp_path):
    manager, client = kernel
    code, stops = f"maskwright.finetune(model, rows, {str(tmp_path)!r}, steps=400, patience=0)", []

    def stop(message):
        if message["msg_type"] == "update_display_data" and not stops:
            stops.append(manager.interrupt_kernel())

    (error,) = (content for kind, content in outputs_of(client, code, stop) if kind == "error")
    assert error["ename"] == "Interrupted" and "the same command goes on" in error["evalue"]
    outputs = outputs_of(client, f"0 < {code}.resumed_from_step < 400")
    assert [one["data"]["text/plain"] for kind, one in outputs if kind == "execute_result"] == [
        "True"
    ]
