"""The episodes that a report is about, and what is known of them."""

from dataclasses import dataclass, replace

from jaxwm.data.dataset import Dataset, Subset
from jaxwm.data.log import counted
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories


@dataclass(frozen=True)
class EvaluationData:
    """Episodes to score on, and the one normaliser that all models are scored with."""

    name: str
    source: str
    schema: Schema
    episodes: Trajectories
    normalizer: Normalizer
    normalizer_name: str
    subset: Subset | None = None
    training: Trajectories | None = None
    unit_free: bool = False  # otherwise the normaliser and the NMSE are the published ones
    labels: tuple[str, ...] = ()  # each episode's file, where that is known
    notes: tuple[str, ...] = ()  # what was mended or left out, a line each

    @property
    def task(self) -> str:
        """The name without its split."""
        return self.name.rsplit(" (", 1)[0]

    @classmethod
    def of(
        cls,
        episodes: Trajectories,
        *,
        training: Trajectories | None = None,
        schema: Schema | None = None,
        name: str = "the given data",
        source: str = "user",
        subset: Subset | None = None,
        unit_free: bool = False,
    ) -> "EvaluationData":
        """Score with the normaliser of `training` or, without it, of `episodes` themselves."""
        schema = schema or Schema.plain(*episodes.sizes)
        schema.check(episodes.sizes, name)
        basis = episodes if training is None else training
        schema.check(basis.sizes, "the training data")
        label = "the evaluated data" if training is None else "the training split"
        label += f" ({counted(basis.episodes, 'episode')})"
        normalizer = basis.state_normalizer
        if unit_free:
            normalizer = Normalizer.unit_free(basis.state_range, schema.geometry)
        return cls(name, source, schema, episodes, normalizer, label, subset, training, unit_free)

    @classmethod
    def validation_of(cls, dataset: Dataset, split: str = "val") -> "EvaluationData":
        """The validation split of a dataset, under the normaliser that it trains with."""
        data = cls.of(
            dataset.val,
            training=dataset.train,
            schema=dataset.schema,
            name=f"{dataset.name} ({split})",
            source=dataset.source,
            subset=dataset.subset,
            unit_free=dataset.unit_free,
        )
        return replace(data, normalizer=dataset.normalizers[0], notes=dataset.notes)
