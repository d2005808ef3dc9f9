"""The report of a leave-one-out evaluation."""

from causpref_training.evaluation.leave_one_out import LeaveOneOutReport
from causpref_training.evaluation.report.document import RELATIONS, Cell, Document, Table, seed_count


def leave_one_out_document(report: LeaveOneOutReport) -> Document:
    k = report.k
    results = report.results
    method = (
        f"The last event of each of {report.users:,} users is the test, and the one before it is never "
        f"trained on. Training had {report.training_events:,} events. Each user got a top {k} of all "
        f"{report.items:,} items, less their earlier ones. Figures are means over users and "
        f"{seed_count(report.seeds)}, with 95% intervals over users."
    )
    best = max(results, key=lambda name: results[name].ndcg.value)
    rows = [
        [Cell(name), Cell.of(result.ndcg, ".4f", name == best), Cell.of(result.hit_rate, ".4f")]
        for name, result in results.items()
    ]
    verdict = (
        f"The default model {RELATIONS[report.over_popularity.sign]} popularity: NDCG@{k} is "
        f"{results['default'].ndcg.value:.4f} against {results['popularity'].ndcg.value:.4f}."
    )
    return Document(
        title="Leave-one-out evaluation",
        method=method,
        verdict=[verdict],
        overview=None,
        charts=[],
        tables=[Table("The next item", ["Model", f"NDCG@{k}", f"Hit rate@{k}"], rows)],
        graph=report.graph,
        graph_caption=f"Learned from the training events, with seed {report.seeds[0]}.",
    )
