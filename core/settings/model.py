"""The settings of the model, and of how its scores become a prediction."""

import contextlib
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from lookback.core.settings.section import Section, UserPath

RANDOM = "random"
"""The backbone that needs no download."""
RangeSetting = Literal["auto", "full"] | list[float]


class ModelSettings(Section):
    classifier: str = "auto"
    """`convnet`, `kernel`, `lda`, `mlp`, `cnn`, `linear` or `file.py:name`. `auto`: `convnet`, or on features `mlp`."""
    backbone: str | None = Field(default=None, min_length=1)
    """What turns pixels into the classifier's features: `random`, or a pretrained network's name or folder."""
    finetune: bool = False
    """Whether a pretrained backbone learns too."""
    quantize: bool = False
    """Run a frozen DINOv2 backbone with 8-bit products on the CPU, and in half precision on a GPU."""
    balanced: bool = True
    """Train a network as though all classes were equally common."""
    hidden: int = Field(default=64, ge=1, le=65_536)
    """ReLU units in the hidden layer of `mlp` and `cnn`."""
    outputs: int = Field(default=10, ge=2, le=10_000)
    """Outputs at the start. Classes take them as their labels first come, and more are added as needed."""
    max_classes: int = Field(default=1000, ge=1, le=10_000)
    """A label that would add a class beyond this many is rejected."""
    learning_rate: float = Field(default=0.001, gt=0)
    """Adam's step size."""
    finetune_rate: float = Field(default=0.00001, ge=0)
    """Adam's step size in a pretrained backbone, and below the last layer of your own trained network."""
    lda_half_life: float | None = Field(default=None, ge=1)
    """In `lda` and `kernel`, an example's weight halves after this many more of its class. Default: weights stay."""
    temperature: float = Field(default=1, ge=0.01, le=100)
    """Logits are divided by this when predicting. Above 1, a model is less sure, and the class prior counts more."""
    side: int | None = Field(default=None, ge=1, le=512)
    """Images are resized to this square. Default: the first images' size, up to 32; 224 for a pretrained backbone."""
    color: bool | None = None
    """Whether the model sees color. Default: if a first image has it. A pretrained backbone always does."""
    range: RangeSetting = "auto"
    """Black and white in images of over 8 bits, as in `[0,4095]`. `auto`: by the first images. `full`: all 16 bits."""
    start: UserPath | None = None
    """A run folder whose model this run starts from."""
    weights: UserPath | None = None
    """A file from `torch.save(network.state_dict(), ...)`, for your own classifier."""
    classes: list[str] = []
    """The class of each output of your own classifier, if it is already trained."""
    preprocess: str | None = None
    """`file.py:name` of a function from a Pillow image to a tensor, for your own classifier."""

    @property
    def chosen_classifier(self) -> str:
        if self.classifier == "auto":
            return "mlp" if self.backbone else "convnet"
        return self.classifier

    @property
    def is_own(self) -> bool:
        return ":" in self.classifier

    @property
    def is_pretrained(self) -> bool:
        return self.backbone not in (None, RANDOM)

    @property
    def is_frozen(self) -> bool:
        """Whether the model has a pretrained backbone that does not learn."""
        return self.is_pretrained and not self.finetune

    @property
    def has_sums(self) -> bool:
        """Whether the classifier is made of sums, and not trained by gradient steps."""
        return self.classifier in ("lda", "kernel")

    @property
    def has_fixed_features(self) -> bool:
        """Whether images are compared by the classifier's input, and not by what its last layer gets."""
        return not self.finetune and (self.backbone is not None or self.has_sums or self.classifier == "linear")

    @property
    def is_exact(self) -> bool:
        """Whether the model can unlearn an example exactly."""
        return self.has_sums and not self.lda_half_life

    def describe(self) -> str:
        backbone = (
            f" on {'fine-tuned' if self.finetune else 'frozen'} {self.backbone} features" if self.backbone else ""
        )
        return self.chosen_classifier + backbone

    @property
    def is_small(self) -> bool:
        """Whether the model is fastest on one thread of the CPU."""
        return not (self.is_own or self.is_pretrained or self.classifier == "cnn")

    @field_validator("range", mode="wrap")
    @classmethod
    def _check_range(cls, given: object, validate: Callable[[object], RangeSetting]) -> RangeSetting:
        with contextlib.suppress(ValidationError):
            if isinstance(value := validate(given), str) or (len(value) == 2 and value[0] < value[1]):
                return value
        raise ValueError("must be auto, full, or the values of black and of white, as in [0,4095]")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        own = self.weights or self.classes or self.preprocess
        problems = {
            "classifier must be convnet, mlp, cnn, linear, lda, kernel or file.py:name": not self.is_own
            and self.classifier not in ("auto", "convnet", "mlp", "cnn", "linear", "lda", "kernel"),
            f"{self.classifier} reads pixels, so drop the backbone": self.classifier in ("cnn", "convnet")
            and self.backbone,
            "finetune needs a pretrained backbone": self.finetune and not self.is_pretrained,
            f"{self.classifier} cannot fine-tune a backbone; choose the classifier linear": self.finetune
            and self.has_sums,
            "weights, classes and preprocess need your own classifier, as file.py:name": own and not self.is_own,
            "weights needs model.classes, the class of each output": self.weights and not self.classes,
            "classes names a class twice": len(set(self.classes)) < len(self.classes),
            "classes has more than max_classes; raise that": len(self.classes) > self.max_classes,
            "preprocess makes the whole input, so drop backbone, side and color": self.preprocess
            and (self.backbone or self.side or self.color is not None),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self


class DecisionSettings(Section):
    track: bool = True
    """Lean toward the classes that each source has shown lately, whenever its mix is not the usual one."""
    threshold: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """A threshold for each class. The class is predicted exactly when its probability reaches it."""
    cost: dict[str, Annotated[float, Field(gt=0)]] = {}
    """A cost for each class: how many times worse it is to miss that class than to miss another."""
    unknown_above: float | None = Field(default=None, gt=0, lt=1)
    """An image whose novelty is above this is answered as unknown. At 0.99, so is one familiar image in a hundred."""
