"""The default model and the paper's, asked through `Recommender` exactly as a request would ask them."""

from dataclasses import dataclass, replace

from causpref.recommender import Recommender
from causpref.responses import GraphReply
from causpref.retrieval.catalogue import ItemChange
from causpref_training.default.trainer import DefaultTrainer
from causpref_training.engine.run import Run
from causpref_training.evaluation.rankers import Hyperparameters
from causpref_training.evaluation.task import EvalQueries, TrainSet
from causpref_training.fitted import assemble
from causpref_training.paper import PaperSettings, PaperTrainer


@dataclass(frozen=True)
class ServedRanker:
    recommender: Recommender

    def rank(self, queries: EvalQueries, k: int) -> list[list[str]]:
        new = queries.catalogue.join(self.recommender.items(), on="item_id", how="anti")
        changes = [ItemChange(values.pop("item_id"), values) for values in new.iter_rows(named=True)]
        recommender = self.recommender.with_items(changes) if changes else self.recommender
        rankings = []
        for features, history in zip(queries.users.iter_rows(named=True), queries.histories, strict=True):
            del features["user_id"]
            reply = recommender.recommend(
                features, history=history, k=k, exclude_seen=queries.exclude_seen, exhaustive=True
            )
            rankings.append([item["item_id"] for item in reply["items"]])
        return rankings

    def graph(self) -> GraphReply:
        return self.recommender.graph()


def fit_default(
    training: TrainSet, setting: Hyperparameters, run: Run, *, prune: bool = True
) -> ServedRanker:
    """It settles its own choices on the validation users. Like the baselines, it is not refitted on them."""
    data, held_out = training.data(curves=True, environment=setting.environment)
    fitted = DefaultTrainer(prune).select(data, held_out, run)
    return ServedRanker(Recommender(assemble(fitted, data, training.dataset, {}, {}), "evaluation"))


def fit_causpref(
    training: TrainSet, setting: Hyperparameters, run: Run, *, form: PaperSettings
) -> ServedRanker:
    data, held_out = training.data()
    trainer = PaperTrainer(data, replace(form, zeta=setting.value, epochs=setting.epochs), run)
    fitted = trainer.select(data, held_out, run)
    return ServedRanker(Recommender(assemble(fitted, data, training.dataset, {}, {}), "evaluation"))
