import json

import numpy as np
import pytest

import runner
from runner import limits
from runner.errors import InputError, JobError
from tests.accuracy.scoring import dictate, executor, scored, top

SAID = {
    "cat/1.png": top("cat", "dog"),
    "cat/2.png": top("dog", "cat"),
    "cat/3.png": top("cat"),
    "sea_lion/4.png": top("a", "b", "c", "d", "e", "Sea lion"),
    "sea_lion/5.png": top("Sea lion"),
}
ROWS = [(source, source.partition("/")[0]) for source in SAID]


def table(row="{0},{1}\n", header="source,label\n"):
    return header + "".join(row.format(source, label, source.partition("/")[2], source[-5]) for source, label in ROWS)


def test_folders(project):
    dictate(project, SAID)
    result = scored(project, {"truth": "folders", "min_top1": 0.6, "min_top5": 0.8}, input="in")
    accuracy = result["accuracy"]
    assert (result["status"], accuracy["top1"], accuracy["top5"], accuracy["wrong"]) == ("pass", 0.6, 0.8, 2)
    classes = [tuple(each.values()) for each in accuracy["classes"]]
    assert classes == [("sea_lion", 0.5, 2, "a (1)"), ("cat", 2 / 3, 3, "dog (1)")]
    assert [each["reason"] for each in accuracy["wrong_files"]] == [
        "dog (0.9), expected cat",
        "a (0.9), expected sea_lion",
    ]


def test_a_folder_of_folders_gets_a_hint_with_other_truth(project):
    dictate(project, SAID)
    project.write("truth.csv", table())
    with pytest.raises(InputError, match="to read its subfolders, write in/"):
        scored(project, "truth.csv", input="in")


def test_each_frame_of_a_clip_is_scored(project):
    frames = np.float32([[1, 0], [0, 1], [1, 0], [2, 3]])
    np.save(project.write("in/cat/a.npy", b""), frames)
    np.save(project.write("in/dog/b.npy", b""), frames[1:2])
    pipeline = [{"top_k": {"labels": ["cat", "dog"]}}]
    accuracy = scored(project, "folders", wants_pictures=True, input="in", pipeline=pipeline)["accuracy"]
    (wrong,) = accuracy["wrong_files"]
    assert (accuracy["top1"], accuracy["wrong"], wrong["source"], wrong["source_frame"]) == (0.6, 2, "cat/a.npy", 3)


def test_top_k_is_scored_by_its_labels_or_its_indices(project):
    rng = np.random.default_rng(0)
    scores, true = rng.random((30, 1, 9), np.float32), rng.integers(0, 9, 30)
    for at, each in enumerate(scores):
        np.save(f"{at}.npy", each)
    order = np.argsort(-scores[:, 0])
    expected = (order[:, 0] == true).mean(), (order[:, :5] == true[:, None]).any(axis=1).mean()
    for names in ("abcdefghi", range(9)):
        project.write("truth.csv", "".join(f"{at}.npy,{names[each]}\n" for at, each in enumerate(true)))
        found = scored(project, "truth.csv", input="*.npy", pipeline=[{"top_k": {"labels": list("abcdefghi")}}])
        assert (found["accuracy"]["top1"], found["accuracy"]["top5"]) == pytest.approx(expected)
    assert scored(project, "truth.csv", input="*.npy", pipeline=[{"top_k": {"k": 2}}])["accuracy"]["top5"] is None


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table(header=""),
        "\ufeff" + table('"{0}";"{1}";\r\n', "Source;Label;\r\n") + ";;\r\n",
        table("{1}\t7\t{2}\n", "Labels of May\n\nclass\tby\tFile name\n"),
        table("{3}, {1} \n", "id, label\n"),
        table("C:\\data\\{1}\\{2},{1}\n"),
        table("./in/{0} {1}\n", ""),
    ],
)
def test_tables_as_people_save_them(project, text):
    dictate(project, SAID)
    project.write("truth.csv", text.encode())
    assert scored(project, "truth.csv")["accuracy"]["top1"] == 0.6


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"", "needs the columns"),
        (table().encode("utf-16"), "not UTF-8"),
        (table() + "cat/1.png,dog\n", "a second label on line 7"),
        (table() + "cat/6.png,\n", "no label on line 7"),
        (table() + "cat/6.png,tabby, tabby cat\n", "3 cells on line 7"),
        (table() + "cat/6.png,cat\n", r"lacks 1 file of truth.csv \(cat/6.png\); 'partial: true'"),
        ("cat/1.png,cat\n", "nothing for 4 input files"),
    ],
)
def test_a_wrong_table_is_refused(project, text, problem):
    dictate(project, SAID)
    project.write("truth.csv", text)
    with pytest.raises(InputError, match=problem):
        scored(project, "truth.csv")


def test_a_table_past_the_limit_is_refused_unread(project):
    dictate(project, SAID)
    with open("truth.csv", "wb") as file:
        file.truncate(limits.TRUTH_BYTES + 1)
    with pytest.raises(InputError, match="csv is larger than"):
        scored(project, "truth.csv")


def test_spellings_are_one_class_unless_the_model_has_both(project):
    def scored_as(*labels):
        project.write("truth.csv", "".join(f"{at},{label}\n" for at, label in enumerate(labels)))
        pipeline = [{"top_k": {"labels": ["sea lion", "Cardigan", "cardigan"]}}]
        return scored(project, "truth.csv", input="*.npy", pipeline=pipeline)["accuracy"]["top1"]

    for at, index in enumerate((0, 0, 0, 1, 1)):
        np.save(f"{at}.npy", np.eye(3, dtype=np.float32)[None, index])
    assert scored_as("SEA_LION", "sea lion", "Sea\xa0lion", "Cardigan", "cardigan") == 0.8
    with pytest.raises(InputError, match="numbers its classes, but also has '#N/A'"):
        scored_as(0, 1, 2, 0, "#N/A")


def test_partial_truth_is_scored_with_a_note(project):
    dictate(project, SAID)
    project.write("truth.csv", "1.png,cat\n2.png,cat\n9.png,cat\n")
    accuracy = scored(project, {"truth": "truth.csv", "partial": True})["accuracy"]
    assert (accuracy["top1"], accuracy["frames"]) == (0.5, 2)


def test_dropped_and_unreadable_files_count_as_wrong(project):
    dictate(project, SAID | {"cat/1.png": None})
    project.write("in/cat/3.png", b"broken")
    assert scored(project, "folders", wants_pictures=True, on_bad_input="skip")["accuracy"]["top1"] == 0.2


def test_labels_that_never_match_fail_without_a_bound(project):
    dictate(project, {"n01/1.png": top("cat")})
    result = scored(project, "folders")
    assert result["status"] == "fail" and "no label of the output (cat)" in result["message"]


@pytest.mark.parametrize(
    ("accuracy", "keys", "problem"),
    [
        ({"min_top1": 0.5}, {}, "truth"),
        ({"truth": "folders", "min_top1": 70}, {}, "from 0 to 1"),
        ({"truth": "folders", "min_map": 0.5}, {}, "give top1 and top5"),
        ("truth.xlsx", {}, "expected 'folders'"),
        ("masks/%stem.jpg", {}, "lossless"),
        ("folders", {"pipeline": ["flip"]}, "end with top_k"),
        ("masks/%stem.png", {"pipeline": []}, "as argmax makes"),
        ("folders", {"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 2}}, "an input of files"),
        ("out.csv", {"output": "out.csv"}, "the truth"),
    ],
)
def test_mistakes_in_the_job(project, accuracy, keys, problem):
    dictate(project, SAID)
    with pytest.raises(JobError, match=problem):
        scored(project, accuracy, **keys)


def test_a_missed_bound_fails_the_run_and_keeps_the_last_good_output(project):
    dictate(project, SAID | {"<b>/6.png": top("<script>")})
    project.write("out.jsonl", "good")
    project.job(executor({"truth": "folders", "min_top1": 0.7}, output="out.jsonl"))
    outcome = project.run("job.yaml", "--html", "page.html")
    assert (outcome.code, outcome.only["accuracy"]["below_bound"]) == (1, ["top1"])
    assert outcome.only["message"].startswith("accuracy: top1 is 0.5000, and min_top1 is 0.7\n")
    assert (project / "out.jsonl").read_text() == "good" and (project / "out.failed.jsonl").exists()
    page = (project / "page.html").read_text()
    assert page.count('<img src="data:image/jpeg') == 3 and "&lt;script&gt; (0.9), expected &lt;b&gt;" in page
    assert "<script" not in page and "data:image" not in json.dumps(outcome.report)


def test_a_record_golden_lists_its_misclassifications_first(project):
    records = {f"{at:02}.png": top("cat", "dog", "hen") for at in range(40)}
    dictate(project, records)
    project.job(executor(None, golden="golden.jsonl"))
    assert runner.run("job.yaml", update_golden=True)
    dictate(project, dict.fromkeys(records, top("cat", "hen", "dog")) | {"37.png": top("fox", "dog", "hen")})
    golden = project.run("job.yaml", "--html", "page.html").only["golden"]
    assert [each["source"] for each in golden["wrong_files"]] == ["37.png", *list(records)[: limits.WRONG_FILES - 1]]
    assert golden["worst"]["reason"] == "the top class is 'fox' (score 0.9), expected 'cat' (score 0.9)"
    page = (project / "page.html").read_text()
    assert page.count('<img src="data:image/jpeg') == limits.WRONG_FILES and "the worst 24 of 40" in page


def test_a_model_that_has_the_labels_and_never_gives_them_is_told_of_its_scaling(project):
    project.write("labels.txt", "other\ncat\n")
    np.save(project.write("in/cat/1.npy", b""), np.float32([[1, 0]]))
    result = scored(project, "folders", input="in", pipeline=[{"top_k": {"k": 1, "labels": "labels.txt"}}])
    assert (
        result["status"] == "fail" and "(cat), but gave only others (other); check that to_tensor" in result["message"]
    )


@pytest.mark.parametrize(("bound", "shown"), [(0.7, "0.6667"), (0.6667, "0.66667"), (0.66667, "0.666667")])
def test_a_missed_bound_rounds_as_the_tables_do_unless_that_hides_the_miss(project, bound, shown):
    dictate(project, {source: said for source, said in SAID.items() if "cat" in source})
    result = scored(project, {"truth": "folders", "min_top1": bound})
    assert result["message"] == f"accuracy: top1 is {shown}, and min_top1 is {bound}"
