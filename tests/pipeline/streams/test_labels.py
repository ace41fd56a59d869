"""Every kind of `Label`."""

import numpy as np
import pytest

from sampletables.pipeline import Audio, Corpus, Features, Label, Loader, LogMel, Video
from tests.support.corpora import feature_corpus, whole_batch
from tests.support.signals import read_barcodes


def with_labels(corpus, *labels):
    return corpus[: len(labels)].join(dict(zip(corpus.column("key"), labels, strict=False)))


def mlf(path, **segments):
    """Each utterance is (label, length in 10 ms frames) pairs."""
    lines = ["#!MLF!#"]
    for key, pairs in segments.items():
        ends = np.cumsum([0] + [frames for _, frames in pairs]) * 100_000
        lines += [
            f'"*/{key[1:]}.lab"',
            *(f"{ends[n]} {ends[n + 1]} {p[0]}" for n, p in enumerate(pairs)),
            ".",
        ]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    ("label", "cells", "expected"),
    [
        (Label(), ["dog", "007", "7"], np.array([2, 0, 1])),
        (Label(), ["10", "9", "0", "02"], np.array([3, 2, 0, 1])),
        (Label(label_map={"b": 1, "c": 2, "a": 0}), ["a", "c"], np.array([0, 2])),
        (Label(label_map={1: "a", 0: "b"}), ["a", "b"], np.array([1, 0])),
        (Label(label_map=set("abcdefgh")), ["a", "h", "c"], np.array([0, 7, 2])),
        (Label(), [5, 0, 2], np.array([5, 0, 2])),
        (Label(label_map=["z", "dog", "a"]), ["a", "dog"], np.array([2, 1])),
        (Label(kind="multi_hot"), ["b| a", None, "c,b"], np.float32([[1, 1, 0], [0, 0, 0], [0, 1, 1]])),
        (Label(kind="multi_hot"), [["b"], [], ["a", "b"]], np.float32([[0, 1], [0, 0], [1, 1]])),
        (Label(kind="multi_hot", separator="|"), ["a, b|c", "c"], np.float32([[1, 1], [0, 1]])),
        (Label(kind="number"), ["0.5", "-2"], np.float32([0.5, -2])),
        (Label(kind="number"), [0.5, 3], np.float32([0.5, 3])),
        (Label(kind="frames"), ["b b a", "a"], np.array([[1, 1, 0], [0, 0, 0]])),
    ],
)
def test_each_kind_gives_its_array(words, label, cells, expected):
    values = whole_batch(with_labels(words, *cells), label=label)["label"]
    assert values.dtype == expected.dtype and np.array_equal(values, expected)


def test_a_dict_that_skips_a_class_number_is_refused():
    with pytest.raises(ValueError, match="0 to 1 once"):
        Label(label_map={"cat": 1, "dog": 2})


def test_text_is_given_as_it_is(words):
    assert whole_batch(with_labels(words, "007", None), text=Label(kind="text"))["text"] == ["007", ""]


def test_a_subset_numbers_its_classes_as_the_whole_did_also_when_saved(words, tmp_path):
    words.filter(label="yes").save(tmp_path / "yes.arrow")
    for subset in (
        words[6:],
        words.filter(label="yes").split(seconds=0.1),
        Corpus.load(tmp_path / "yes.arrow"),
    ):
        loader = Loader(subset, {"label": Label()})
        assert set(loader[0]["label"]) == {1} and list(loader.label_maps["label"]) == ["no", "yes"]


def test_a_map_need_not_list_the_labels_of_dropped_items(words, tmp_path):
    (tmp_path / "labels.txt").write_text("maybe\nyes\n")
    assert whole_batch(words[10:], label=Label(label_map=tmp_path / "labels.txt"))["label"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("label", "cells", "message"),
    [
        (
            Label(label_map=["a"]),
            ["a", "b"],
            r"01_b\.wav .* has the label 'b', which is not in the label map",
        ),
        (Label(kind="multi_hot", label_map=["a"]), ["a", "a|c"], r"01_b\.wav .* has the label 'c'"),
        (Label(), ["a", None], r"01_b\.wav .* has no label"),
        (Label(kind="number"), ["1", "1,500"], r"01_b\.wav .* '1,500', which is not a number"),
        (Label(), [-1, 1], "not class numbers"),
        (Label(), [["a"], ["b"]], "multi_hot"),
        (Label("colour"), ["a"], "no column 'colour'"),
        (Label(kind="frames", along="audio"), ["a"], "none of the timed streams"),
    ],
)
def test_a_label_that_cannot_be_given_is_refused_at_construction(words, label, cells, message):
    with pytest.raises(ValueError, match=message):
        Loader(with_labels(words, *cells), {"label": label})


@pytest.mark.parametrize("split", [False, True])
def test_frame_labels_follow_the_frames_of_a_clip(films, split):
    corpus = with_labels(
        films, *(list(range(64 * film, 64 * film + item.num_frames)) for film, item in enumerate(films))
    )
    batch = whole_batch(
        corpus.split(frames=12) if split else corpus, label=Label(kind="frames"), video=Video(4, stride=3)
    )
    assert batch["label"].tolist() == [read_barcodes(clip) for clip in batch["video"]]


def test_an_alignment_is_sampled_at_each_streams_own_times(films, tmp_path):
    corpus = (
        films[:1].join(mlf(tmp_path / "a.mlf", u0=[("a", 40), ("b", 100), ("c", 52)])).split(seconds=0.64)
    )
    streams = {"video": Video(stride=4), "mel": Audio(transforms=LogMel(4))}
    batch = whole_batch(corpus, **streams, seen=Label("alignment"), heard=Label("alignment", along="mel"))
    assert batch["seen"].tolist() == [[0, 0, 0, 1], [1, 1, 1, 1], [1, 2, 2, 2]]
    assert batch["heard"][:, :64].ravel().tolist() == [0] * 40 + [1] * 100 + [2] * 52
    assert np.array_equal(batch.lengths["heard"], batch.lengths["mel"])


def test_a_clip_holds_only_its_part_of_an_alignment_and_may_be_split_again(tmp_path):
    pairs = {"u00": [(f"p{n:03}", 3) for n in range(400)], "u01": [("p000", 250), ("p001", 50)]}
    corpus = feature_corpus(tmp_path / "in", [1200, 300]).join(mlf(tmp_path / "a.mlf", **pairs))
    unlabelled = feature_corpus(tmp_path / "more", [100])
    clips = (corpus + unlabelled).split(frames=100).split(frames=20)
    assert clips.column("alignment")[75:] == [None] * 5
    assert max(map(len, clips.column("alignment")[:75])) < 13
    labels = whole_batch(clips[:75], features=Features(), label=Label("alignment"))["label"]
    assert labels.ravel().tolist() == [frame // 3 for frame in range(1200)] + [0] * 250 + [1] * 50


def test_an_alignment_labels_stored_features_or_stands_alone(tmp_path):
    corpus = feature_corpus(tmp_path, [3, 1]).join(
        mlf(tmp_path / "a.mlf", u01=[("y", 1)], u00=[("x", 2), ("y", 1)])
    )
    for streams in ({"features": Features()}, {}):
        batch = whole_batch(corpus, **streams, label=Label("alignment"))
        assert batch["label"].tolist() == [[0, 0, 1], [1, 0, 0]] and batch.lengths["label"].tolist() == [3, 1]


def test_labels_that_do_not_cover_their_stream_are_refused(tmp_path):
    corpus = (
        feature_corpus(tmp_path, [3]).join(mlf(tmp_path / "a.mlf", u00=[("x", 2)])).join({"00": "a b c d"})
    )
    for label, amounts in [
        (Label("alignment"), "0.02 and the stream 0.03 s"),
        (Label(kind="frames"), "4 and the stream 3 "),
    ]:
        with pytest.raises(ValueError, match=rf"must share a time axis.*00\.npy.*cover {amounts}"):
            Loader(corpus, {"features": Features(), "label": label})


def labelled(words, cells):
    return Corpus.scan(words.root, labels=lambda path: {"y": cells[int(path.name[:2]) % len(cells)]})


@pytest.mark.filterwarnings("error")
def test_integer_cells_are_their_own_classes_in_any_file(words):
    for cells, classes in [
        (["0", "5", "17", "399"], [0, 5, 17, 399]),
        (["05", "17.0", " 399"], [5, 17, 399]),
    ]:
        batch = whole_batch(labelled(words, cells), y=Label("y", "integer"))
        assert batch["y"].dtype == np.int64 and batch["y"].tolist()[: len(classes)] == classes


@pytest.mark.parametrize("cell", ["-1", "1.5", "cat", str(1 << 20)])
def test_a_cell_that_is_no_class_number_is_refused_with_its_item(words, cell):
    with pytest.raises(ValueError, match=r"01_b.*no whole number"):
        whole_batch(labelled(words, ["0", cell]), y=Label("y", "integer"))


def test_numbers_that_are_renumbered_warn_and_name_the_remedy(words, recwarn):
    with pytest.warns(UserWarning, match=r"""'5' becomes 0.*Label\('y', "integer"\)"""):
        assert whole_batch(labelled(words, ["5", "17", "399"]), y=Label("y"))["y"].tolist()[:3] == [0, 1, 2]
    whole_batch(labelled(words, ["0", "1", "2"]), y=Label("y"))
    assert not recwarn.list


def test_text_that_is_a_list_or_missing_warns_once_and_names_the_items(words):
    with pytest.warns(UserWarning, match=r"01_b.* has no y.*00_a.*Python repr") as caught:
        batch = whole_batch(labelled(words, [["a", "b"], None]), y=Label("y", "text"))
    assert len(caught) == 1 and batch["y"][:2] == ["['a', 'b']", ""]
