"""A classifier that is a network, and learns by one Adam step an update."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adam import adam

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.classifiers.networks import last_layer, seeded

_MIX_KEPT = 0.9
"""The share of the class mix that carries over from one update to the next."""
_RAREST = 1e-3
"""No class counts as rarer than this fraction of an even share. It limits the shielding of an absent class."""


class Gradient:
    replays = True
    is_exact = False

    def __init__(
        self, network: nn.Module, trained: Collection[nn.Module], settings: ModelSettings, seed: int, on: torch.device
    ) -> None:
        """The layers in `trained` learn slowly, and keep their batch statistics."""
        self.network = network.to(on).eval()
        self._student = self.network
        """The network that takes the steps. A subclass may predict with another."""
        self._trained, self._settings, self._seed, self._device = trained, settings, seed, on
        self._head = last_layer(network)
        self._has_modes = settings.is_own or settings.finetune
        self._mix = torch.zeros(0)
        self._updates = 0
        self._gather()

    def logits(self, inputs: Tensor, classes: int) -> Tensor:
        # The mix lacks the classes that are new since the last update.
        return self._forward(self.network, inputs, len(self._mix) or classes)

    def _forward(self, network: nn.Module, inputs: Tensor, classes: int) -> Tensor:
        """As in the paper, spare outputs compete too, except under balanced training, which would not lower them."""
        logits: Tensor = network(inputs.to(self._device)).cpu()
        return logits[:, : max(classes, 1)] if self._settings.balanced else logits

    def update(self, inputs: Tensor, class_indices: Tensor, classes: int) -> float | None:
        """Make one step and return its loss. If anything turns out not finite, undo it and return None."""
        self._make_room(classes)
        with torch.no_grad():
            torch._foreach_copy_(self._backup, self._tensors)
        logits, mix = self._training_logits(inputs, classes), self._mix
        if self._settings.balanced:  # Logit adjustment: Menon et al., ICLR 2021.
            mix = _MIX_KEPT * nn.functional.pad(mix, (0, classes - len(mix))) + class_indices.bincount(
                minlength=classes
            )
            logits = logits + (mix / mix.sum()).clamp(min=_RAREST / classes).log()
        loss = self._loss(logits, class_indices, mix)
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        with torch.no_grad():
            self._step(gradients, len(inputs))
            # Finite weights can still overflow the outputs, so try them too.
            outputs = self._forward(self.network, inputs[:2], classes)
            checks = [loss, outputs.sum(), *(weight.sum() for weight in self._weights)]
            if not math.isfinite(sum(check.item() for check in checks)):
                torch._foreach_copy_(self._tensors, self._backup)
                return None
        self._mix, self._updates = mix, self._updates + 1
        return loss.item()

    def forget(self, class_index: int) -> None:
        """A gradient step cannot be undone, so only later steps make the network forget the class."""

    def retract(self, inputs: Tensor, class_indices: Tensor) -> None:
        """Do nothing, because a gradient step cannot be undone. Later steps on the standing labels outweigh it."""

    def settle(self) -> None:
        """Do nothing, because an update leaves no work for later."""

    def merge(self, source: int, target: int, share: float = 0.5) -> None:
        """Make `source` part of `target`, whose output becomes the mean of the two, weighted by their labels."""
        if source == target or source >= self._head.out_features:
            return
        self._make_room(target + 1)
        if len(self._mix):  # Only balanced training keeps a mix.
            if source >= len(self._mix):  # No update has trained the source.
                return
            mix = nn.functional.pad(self._mix, (0, max(target + 1 - len(self._mix), 0)))
            if not (mix[source] and mix[target]):  # An output that was never trained must not count.
                share = float(mix[source] > 0)
            mix[target] += mix[source]
            self._mix = mix
        for rows in self._output_rows():
            rows[target].lerp_(rows[source], share)
        self.clear(source)

    def clear(self, class_index: int) -> None:
        """Reset a class's output to the mean of the other classes' outputs, so that it is no image's answer."""
        if class_index >= self._head.out_features:
            return
        others = [index for index in range(len(self._mix) or self._head.out_features) if index != class_index]
        for rows in self._output_rows():
            rows[class_index] = rows[others].mean(dim=0) if others else 0
            if rows.ndim == 1:
                rows[class_index] -= 1  # The lower bias breaks the tie with a sole other class.
        for weight, mean, square in zip(self._weights, self._means, self._squares, strict=True):
            if weight is self._head.weight or weight is self._head.bias:
                # Adam's count of steps is shared, so a second moment of zero would make the next steps too large.
                mean[class_index], square[class_index] = 0, square.mean(dim=0)
        self._mix = self._mix * (torch.arange(len(self._mix)) != class_index)

    def _output_rows(self) -> list[Tensor]:
        """The weights and the biases of the last layer, which have a row for each output."""
        return [weight.detach() for head in self._heads() for weight in head.parameters()]

    def _heads(self) -> list[nn.Linear]:
        return [self._head] if self.network is self._student else [self._head, last_layer(self.network)]

    def _training_logits(self, inputs: Tensor, classes: int) -> Tensor:
        if not self._has_modes:
            return self._forward(self._student, inputs, classes)
        self.network.train()
        for layer in self.network.modules():
            if isinstance(layer, _BatchNorm) and (layer in self._trained or len(inputs) == 1):
                layer.eval()
        with seeded(self._seed + self._updates, self._device):  # For dropout.
            logits = self._forward(self._student, inputs, classes)
        self.network.eval()
        return logits

    def _loss(self, logits: Tensor, class_indices: Tensor, mix: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, class_indices)

    def _step(self, gradients: tuple[Tensor, ...], examples: int) -> None:
        self._adam(gradients)

    def _adam(self, gradients: tuple[Tensor, ...], rate_factor: float = 1, weight_decay: float = 0) -> None:
        columns = self._weights, [gradient.contiguous() for gradient in gradients], self._means, self._squares
        for rate, places in self._places_by_rate.items():
            weights, slopes, means, squares, steps = ([column[p] for p in places] for column in (*columns, self._steps))
            # Call the function, because the Adam class imports torch's compiler: 1.5 s and 150 MB.
            adam(
                weights, slopes, means, squares, [], steps, fused=True, amsgrad=False,
                beta1=0.9, beta2=0.999, lr=rate * rate_factor, eps=1e-8, maximize=False,
                weight_decay=weight_decay, decoupled_weight_decay=weight_decay > 0,
            )  # fmt: skip

    def _gather(self) -> None:
        """List all that a step changes, with Adam's moments at zero."""
        self._weights: list[Tensor] = [weight for weight in self._student.parameters() if weight.requires_grad]
        for weight in self._weights:
            weight.data = weight.data.contiguous()  # The fused step needs one layout in all that it is given.
        slow = {weight for layer in self._trained for weight in layer.parameters(recurse=False)}
        self._places_by_rate: dict[float, list[int]] = {}
        for place, weight in enumerate(self._weights):
            rate = self._settings.finetune_rate if weight in slow else self._settings.learning_rate
            self._places_by_rate.setdefault(rate, []).append(place)
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [torch.zeros((), device=self._device) for _ in self._weights]
        self._moments = [*self._means, *self._squares, *self._steps]
        self._tensors = [*self._weights, *self._moments, *self._other_state()]
        self._backup = [torch.empty_like(tensor) for tensor in self._tensors]

    def _other_state(self) -> list[Tensor]:
        """What a step changes besides the weights and their moments."""
        return list(self._student.buffers())

    def _make_room(self, classes: int) -> None:
        """Add outputs if there are fewer than `classes`, keeping all that was learned."""
        if classes > (width := self._head.out_features):
            learned = self._tensors
            self._replace_head(max(classes, min(width + width // 2, self._settings.max_classes)))
            _fill(self._tensors, learned)

    def _replace_head(self, outputs: int) -> None:
        for head in self._heads():
            with seeded(self._seed):
                new = nn.Linear(head.in_features, outputs, bias=head.bias is not None).to(self._device)
            for name, weight in new.named_parameters():
                setattr(head, name, weight.requires_grad_(getattr(head, name).requires_grad))
            head.out_features = outputs
        self._gather()

    def state_dict(self) -> dict[str, Any]:
        return {
            "outputs": self._head.out_features,
            "weights": dict(self.network.state_dict()),
            "adam": self._moments,
            "mix": self._mix,
            "updates": self._updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["outputs"] != self._head.out_features:
            self._replace_head(state["outputs"])
        self.network.load_state_dict(state["weights"])
        _fill(self._moments, state["adam"])
        self._mix, self._updates = state["mix"], state["updates"]


def _fill(tensors: list[Tensor], values: list[Tensor]) -> None:
    with torch.no_grad():
        for tensor, value in zip(tensors, values, strict=True):
            (tensor[: len(value)] if value.ndim else tensor).copy_(value)
