import numpy as np
import pytest
from scipy.special import softmax

from runner.errors import JobError
from runner.frames.spec import TensorSpec
from tests import files, harness
from tests.streaming import streamed


def top(values, **keys):
    pipeline, array = [{"top_k": keys}], np.asarray(values, np.float32)
    spec = harness.device_output(pipeline, TensorSpec("float32", array.shape))
    return harness.on_host(pipeline, files.frames(spec, [array])).fields["top"]


@pytest.mark.parametrize("seed", range(20))
def test_ties_go_to_the_lower_index(seed):
    values = np.random.default_rng(seed).integers(-3, 4, 30).tolist()
    best = sorted(range(30), key=lambda at: (-values[at], at))[: 2 * seed + 1]
    assert top(values, k=2 * seed + 1) == [{"index": at, "label": str(at), "score": values[at]} for at in best]


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "int32"])
def test_the_frames_of_a_batch_are_ranked_apart(project, dtype):
    clip = np.random.default_rng(0).integers(0, 200, (150, 700)).astype(dtype)
    np.save("a.npy", clip[:, :, None, None, None])
    made, _ = streamed(["top_k"], files.source(path="a.npy"), batch=100)
    expected = [sorted(enumerate(row), key=lambda each: -each[1])[:5] for row in clip.tolist()]
    assert [[(each["index"], each["score"]) for each in record["top"]] for record in made] == expected


def test_softmax_survives_large_scores():
    found = top(np.reshape([1000, 1002, -np.inf], (3, 1, 1)), softmax=True)
    assert [each["score"] for each in found] == pytest.approx(softmax([1002, 1000, -np.inf]))


def test_no_class_is_listed_twice_among_infinite_scores():
    assert [each["index"] for each in top([-np.inf, 2, -np.inf, np.inf], k=4)] == [3, 1, 0, 2]
    assert [each["index"] for each in top([-np.inf, 2, -np.inf], k=3)] == [1, 0, 2]


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FA00000], ids=["quiet", "signalling"])
def test_a_nan_ranks_first(bits):
    values = np.float32([3, 0, 5])
    values.view(np.uint32)[1] = bits
    assert top(values, k=2) == [{"index": 1, "label": "1", "score": None}, {"index": 2, "label": "2", "score": 5}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "cat\ncafé, bar\n7\n"),
        ("l.names", "\ufeffcat \r\ncafé, bar\r\n7\r\n\r\n"),
        ("l.json", '["cat", "café, bar", 7]'),
        ("config.json", '{"id2label": {"2": "7", "0": "cat", "1": "café, bar"}}'),
    ],
)
def test_label_files(project, name, text):
    project.write(name, text.encode())
    assert [each["label"] for each in top([3, 2, 1], labels=name)] == ["cat", "café, bar", "7"]


@pytest.mark.parametrize(
    ("values", "content", "message"),
    [
        ([1, 2, 3], b"background\na\nb\nc", "has 4 labels, and the tensor has 3 classes"),
        ([1, 2], "a\nb".encode("utf-16"), "save it as UTF-8"),
        ([[1, 2], [3, 4]], b"a\nb", "argmax makes a class map"),
    ],
)
def test_refusals(project, values, content, message):
    with pytest.raises(JobError, match=message):
        top(values, labels=project.write("l.txt", content))
