"""Named checks on every run. Each passes, fires with advice, or says why it doesn't apply."""

from typing import Literal

from logitlab.base.records import Record
from logitlab.base.wording import listed, quoted
from logitlab.evaluation.leakage import Copies
from logitlab.evaluation.metrics import Scores
from logitlab.models.classifier import Classifier

_LARGEST_DISAGREEMENT = 0.02  # in any row's probability


class Check(Record):
    name: str
    outcome: Literal["passed", "fired", "skipped"]
    detail: str
    advice: str | None = None


def _judge(name: str, fires: bool, detail: str, advice: str) -> Check:
    if fires:
        return Check(name=name, outcome="fired", detail=detail, advice=advice)
    return Check(name=name, outcome="passed", detail=detail)


def _skip(name: str, reason: str) -> Check:
    return Check(name=name, outcome="skipped", detail=reason)


def convergence(ours: Classifier, theirs: Classifier) -> Check:
    endings = [
        f"{owner} {model.fit.solver} did not converge: {model.fit.termination_reason}"
        for owner, model in (("our", ours), ("scikit-learn's", theirs))
        if not model.fit.converged
    ]
    advice = "Use the `auto` solvers, or standardise the columns, or allow more iterations."
    return _judge("convergence", bool(endings), "; ".join(endings) or "both fits converged", advice)


def separation(ours: Classifier) -> Check:
    if ours.fit.settings.penalised or ours.fit.settings.firth:
        return _skip("separation", "a penalised estimate is always finite")
    found = ours.fit.separation
    detail = found.describe() if found else "the maximum-likelihood estimate is finite"
    advice = "Set model.l2 above 0 or model.firth to true, or leave those columns out."
    return _judge("separation", found is not None, detail, advice)


def agreement(ours: Classifier, theirs: Classifier, largest: float, typical: float) -> Check:
    """`largest` and `typical` are the greatest and the mean gap between a row's probabilities."""
    if theirs.family != "logistic" or theirs.fit.settings != ours.fit.settings:
        return _skip("agreement", "the two trainers were given different objectives")
    advice = "See whether both converged. If they did, please report this table."
    if theirs.fit.sampled:
        # A fit to m rows is off by about √(coefficients/m) in its logits.
        noise = (len(ours.coefficients) * len(ours.encoder.terms) / theirs.fit.rows) ** 0.5
        detail = (
            f"scikit-learn fitted a sample of {theirs.fit.rows:,} rows, so probabilities differ "
            f"by {typical:.1g} on average; sampling explains up to {noise:.1g}"
        )
        return _judge("agreement", typical > noise, detail, advice)
    detail = f"the two fits' probabilities differ by up to {largest:.2f}"
    if digits := agreeing_digits(largest):
        detail = f"the two fits' probabilities agree to {digits} decimal{'s' * (digits > 1)}"
    return _judge("agreement", largest > _LARGEST_DISAGREEMENT, detail, advice)


def agreeing_digits(gap: float) -> int:
    """At most 4: the solvers' tolerances decide the rest, differently on each machine."""
    return sum(gap < 0.5 * 10.0**-digits for digits in range(1, 5))


def dependent_columns(ours: Classifier) -> Check:
    if (dependent := ours.fit.dependent) is None:
        return _skip("dependent_columns", "the model is penalised, and too wide to check")
    found = [
        f"{quoted(term)} follows from {listed(parts, 7)}"
        if parts
        else f"{quoted(term)} is all zero"
        for term, parts in dependent.items()
    ]
    detail = "; ".join(found[:3]) + (f"; and {len(found) - 3} more" if len(found) > 3 else "")
    advice = (
        "Each was dropped, as the later of its set. Use data.drop to choose otherwise."
        if ours.fit.dropped
        else "The penalty shares their effect among them. Predictions are sound; to read the "
        "coefficients, put one of each set in data.drop."
    )
    return _judge("dependent_columns", bool(found), detail or "no term follows from others", advice)


def target_leak(columns: list[str]) -> Check:
    detail = "no column gives the class away"
    if columns:
        detail = f"the class follows almost exactly from each of: {listed(columns)}"
    advice = "If it is not known when a prediction is needed, add it to data.drop."
    return _judge("target_leak", bool(columns), detail, advice)


def events_per_term(ours: Classifier) -> Check:
    fit = ours.fit
    references = sum(category.reference is None for category in ours.encoder.categories)
    terms = max(len(ours.encoder.terms) - 1 - references - len(fit.dropped), 1)
    # Weights may count rows, but those below one don't make rows any fewer.
    events = min(fit.class_weights) * max(1, fit.rows / sum(fit.class_weights))
    wanted = 2 if fit.settings.penalised else 5 if fit.settings.firth else 10
    detail = f"the rarest class has {events / terms:.1f} training rows for each of {terms:,} terms"
    advice = f"Below {wanted}, estimates are unstable. Use fewer columns, or set model.l2 to auto."
    return _judge("events_per_term", events < wanted * terms, detail, advice)


def beats_majority(ours: Classifier, scores: Scores, baseline: Scores) -> Check:
    accuracy, guessing = (each.metrics["accuracy"].value or 0 for each in (scores, baseline))
    detail = f"accuracy is {accuracy:.3f}, and {guessing:.3f} by always guessing the majority"
    auc = scores.metrics["auc"]
    if auc.low is not None and auc.low <= 0.5:
        detail += f"; an AUC of {auc.value:.3f} on so few rows could be chance"
        return _judge("beats_majority", True, detail, "Find better columns, or more rows.")
    # A threshold or class weights give up accuracy on purpose.
    seeks_accuracy = ours.threshold == 0.5 and not ours.fit.settings.class_weight
    advice = "Judge by log-loss and AUC. To find the rare class, set evaluate.threshold to f1."
    return _judge("beats_majority", seeks_accuracy and accuracy <= guessing, detail, advice)


def duplicate_rows(copies: Copies | None) -> Check:
    if copies is None:
        return _skip("duplicate_rows", "no rows were held out")
    detail = f"{copies.share:.1%} of the test rows equal a training row"
    advice = "Copies flatter the metrics. Remove them, or set split.method to group."
    # Where columns have few values, different cases look alike by chance.
    fires = copies.share >= 0.02 and copies.share > 30 * copies.by_chance
    return _judge("duplicate_rows", fires, detail, advice)


def train_test_gap(ours: Classifier, scores: Scores, held_out: bool) -> Check:
    if not held_out:
        return _skip("train_test_gap", "no rows were held out")
    train, test = ours.fit.log_loss, scores.metrics["log_loss"]
    detail = f"log-loss is {train:.3f} on the training rows and {test.value:.3f} on the test rows"
    advice = "The model overfits, or the test rows differ. Try model.l2: auto, or fewer terms."
    return _judge("train_test_gap", (test.low or 0) > 1.15 * train + 0.02, detail, advice)
