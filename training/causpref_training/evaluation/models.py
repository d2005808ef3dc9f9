"""The models that can be compared, each with the three settings that it may choose from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

from causpref.errors import DataError, suggestion
from causpref_training.evaluation.baselines import classical
from causpref_training.evaluation.baselines.debiasing import CausE, Dice, InversePropensity
from causpref_training.evaluation.baselines.lightgcn import LightGcn
from causpref_training.evaluation.baselines.pairwise import SHARED, Regulariser, fit_neumf, fit_pairwise
from causpref_training.evaluation.rankers import Fit
from causpref_training.evaluation.served import fit_causpref, fit_default
from causpref_training.paper import PaperSettings

QUICK = ("default", "causpref-linear", "neumf-linear", "ridge", "popularity")
_STRENGTHS: dict[Regulariser, tuple[float, ...]] = {
    "l1": (1e-5, 1e-4, 1e-3),
    "l2": (1e-5, 1e-4, 1e-3),
    "dropout": (0.1, 0.3, 0.5),
}


@dataclass(frozen=True)
class Model:
    name: str
    fit: Fit
    hyperparameter: str | None = None  # None: there is nothing to tune, or the model tunes itself
    values: tuple[float, ...] = (0.0,)
    parent: str | None = None  # the model that this one adds something to, or takes something from


def all_models() -> dict[str, Model]:
    models = [
        Model("default", fit_default),
        Model("default-no-graph", partial(fit_default, prune=False), parent="default"),
        Model("popularity", classical.fit_popularity),
        Model("ridge", classical.fit_ridge, "penalty", (30, 300, 3000)),
        Model("lightfm", classical.fit_lightfm, "learning rate", (0.02, 0.05, 0.1)),
        *_family("", SHARED),
        *_family("-linear", replace(SHARED, mlp=())),
        Model("ips", partial(fit_pairwise, build=InversePropensity), "power", (0.25, 0.5, 1), "neumf"),
        Model("cause", partial(fit_pairwise, build=CausE), "tie", (1e-3, 1e-2, 1e-1), "neumf"),
        Model(
            "dice",
            partial(fit_pairwise, build=Dice),
            "weight of the causes",
            (0.03, 0.1, 0.3),
            "neumf-linear",
        ),
        Model("lightgcn", partial(fit_pairwise, build=LightGcn), "layers", (1, 2, 3)),
    ]
    return {model.name: model for model in models}


def _family(suffix: str, form: PaperSettings) -> Iterator[Model]:
    """CausPref and its ablations, then its backbone and that one's regularised forms."""
    causpref = f"causpref{suffix}"
    neumf = f"neumf{suffix}"
    forms = {
        "": form,
        "-minus": replace(form, terms="generic"),
        "-minus-minus": replace(form, terms="reconstruction"),
    }
    if not form.mlp:  # Figure 4
        forms |= {
            "-inner": replace(form, sampler="inner-product"),
            "-uniform": replace(form, sampler="uniform"),
        }
    zetas = (form.zeta / 10, form.zeta, form.zeta * 10)
    for name, variant in forms.items():
        yield Model(
            causpref + name, partial(fit_causpref, form=variant), "ζ", zetas, causpref if name else neumf
        )
    rates = (form.rate / 3, form.rate, form.rate * 3)
    yield Model(neumf, partial(fit_neumf, layers=form.mlp, regulariser=None), "learning rate", rates)
    for regulariser, strengths in _STRENGTHS.items():
        fit = partial(fit_neumf, layers=form.mlp, regulariser=regulariser)
        yield Model(f"{neumf}-{regulariser}", fit, "strength", strengths, neumf)


def choose_models(names: Sequence[str]) -> list[Model]:
    """Popularity always takes part: the verdict rests on it. `all` includes LightFM if it is installed."""
    known = all_models()
    has_lightfm = find_spec("lightfm") is not None
    chosen: list[str] = []
    for name in names or QUICK:
        if name != "all" and name not in known:
            raise DataError(f"There is no model {name!r}. {suggestion(name, [*known, 'all'])}")
        if name == "lightfm" and not has_lightfm:
            raise DataError("LightFM is not installed. Run: pip install rectools-lightfm")
        chosen += [other for other in known if has_lightfm or other != "lightfm"] if name == "all" else [name]
    return [known[name] for name in dict.fromkeys([*chosen, "popularity"])]
