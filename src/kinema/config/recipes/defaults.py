"""The settings that come with a model. Each model's spec supplies them, so recipes know no model by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kinema.config.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ModelDefaults:
    """This is the part of a model's spec that recipes read. Settings go by their dotted names."""

    name: str
    family: str
    """The papers' protocols are conditioned on this."""
    published: Mapping[str, Any] = field(default_factory=dict)
    """These settings say how the authors built the model and fed it."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The default recipe uses these for this model."""
    recipe_input: Mapping[str, Any] = field(default_factory=dict)
    """It adds these unless the weights come from a file, which keeps the input that it was trained on."""
    recipe_pretrained: Mapping[str, Any] = field(default_factory=dict)
    """It adds these when it starts from the pretrained weights."""

    def published_settings(self) -> dict[str, Any]:
        return dict(self.published)

    def derived_settings(self, head: str) -> dict[str, Any]:
        """Returns the values of `DERIVED_SETTINGS`, which follow from the model and its head."""
        raise NotImplementedError

    def settings(self, values: Mapping[str, Any]) -> Settings:
        """Returns `values` as checked settings for this model."""
        parsed = Settings.parse({**values, "model": self.name})
        return parsed.replace(**self.derived_settings(parsed.head))
