"""What the usual names of folders mean: splits, masks, unlabeled photos, and plain containers of images."""

import re
from typing import NamedTuple

TRAIN_WORDS = ("train", "training", "trainval")
HOLDOUT_WORDS = ("test", "testing", "holdout", "val", "valid", "validation", "dev", "eval", "evaluation")
"""In order of preference for the holdout set."""
PREDICT_WORDS = ("pred", "predict", "prediction", "predictions", "inference")
SURE_SPLIT_WORDS = {"train", "training", "test", "testing", "val", "valid", "validation"}

_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}
_FILLERS = {*_IMAGE_WORDS, "data", "dataset", "set", "split", "part", "jpg", "jpeg", "png", "photos", "files"}
_MASK_WORDS = {
    "mask", "masks", "gt", "ground", "truth", "groundtruth", "annotation", "annotations", "labels",
    "segmentation", "segmentations", "trimaps",
}  # fmt: skip
_SPLIT_WORDS = {*TRAIN_WORDS, *HOLDOUT_WORDS, *PREDICT_WORDS}
_SPLIT_SET = re.compile(f"^({'|'.join(_SPLIT_WORDS)})(?:set|data|images)$")
_UNLABELED = re.compile("(un|not|non)(labell?ed|sorted|annotated)|(no|without)labels?|to(label|sort)|tobelabell?ed")


class SplitName(NamedTuple):
    word: str
    rest: tuple[str, ...]
    """The name's other words, but for those that say nothing, such as "data"."""


def words(name: str) -> list[str]:
    """
    >>> words("seg_train"), words("TrainSet2017"), words("JPEGImages")
    (['seg', 'train'], ['train', 'set'], ['jpegimages'])
    """
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_name(name: str) -> SplitName | None:
    """
    >>> split_name("seg_train"), split_name("testset_images"), split_name("trainer")
    (SplitName(word='train', rest=('seg',)), SplitName(word='test', rest=()), None)
    """
    found = [_SPLIT_SET.sub(r"\1", word) for word in telling_words(name)]
    word = next((word for word in found if word in _SPLIT_WORDS), None)
    return SplitName(word, tuple(other for other in found if other != word)) if word else None


def is_container(name: str) -> bool:
    """Whether a name, such as "data" or "images_001", says nothing of what the photos show."""
    return bool(words(name)) and not telling_words(name)


def names_images(name: str) -> bool:
    return bool(_IMAGE_WORDS.intersection(words(name)))


def names_masks(name: str) -> bool:
    """
    >>> [names_masks(name) for name in ("masks", "ground_truth", "train_masks", "with_mask", "ground")]
    [True, True, True, False, False]
    """
    found = set(telling_words(name)) - _SPLIT_WORDS
    return found not in (set(), {"ground"}, {"truth"}) and found <= _MASK_WORDS


def names_unlabeled(name: str) -> bool:
    return bool(_UNLABELED.fullmatch("".join(telling_words(name))))


def telling_words(name: str) -> list[str]:
    return [word for word in words(name) if word not in _FILLERS]
