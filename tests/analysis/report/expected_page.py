"""What a run's page must say, worked out from the Parquet files in plain Python. It imports nothing of Lookback."""

import json
from collections import Counter
from itertools import accumulate
from statistics import fmean

import pyarrow.parquet as pq


def percent(part, whole=1):
    return f"{part / whole:.1%}" if whole else "n/a"


def span(seconds):
    return f"{seconds / 60:.3g} min" if seconds >= 60 else f"{seconds:.3g} s"


def accuracy(images, answer="predicted", against="truth"):
    known = [image for image in images if image[against]]
    return percent(sum(image[answer] == image[against] for image in known), len(known))


def having(images, *columns):
    return [image for image in images if all(image[column] is not None for column in columns)]


def balanced(images):
    classes = {image["truth"] for image in images} - {None}
    return percent(fmean(fmean(one["predicted"] == name for one in images if one["truth"] == name) for name in classes))


def unfamiliar(images):
    count = sum(image["novelty"] > 0.95 for image in having(images, "novelty"))
    return count, percent(count, len(having(images, "novelty")))


class Expected:
    def __init__(self, run):
        self.about = json.loads((run / "run.json").read_text())
        self.rows = {
            path.name: pq.read_table(path).to_pylist() for path in run.iterdir() if any(path.glob("*.parquet"))
        }
        truth = {row["id"]: row["label"] for row in self.rows["truth"]}
        last = {row["id"]: row for row in sorted(self.rows["labels"], key=lambda row: row["revision"])}
        self.images = [
            row
            | {"truth": truth.get(row["id"])}
            | {key: last.get(row["id"], {}).get(key) for key in ("label", "delay_s")}
            for row in self.rows["predictions"]
        ]
        self.scored, self.labeled = having(self.images, "truth"), having(self.images, "label")
        self.sources = {name: [one for one in self.images if one["source"] == name] for name in self.column("source")}
        self.pairs = Counter(
            (one["truth"], one["predicted"] or ("(unknown)" if one["unknown"] else "(no answer)"))
            for one in self.scored
        )
        self.evaluations = {}
        for row in self.rows["holdout"]:
            self.evaluations.setdefault(row["tick"], []).append(row)

    def column(self, name):
        return {image[name] for image in self.images} - {None}

    def images_by(self, tick):
        return sum(image["tick"] <= tick for image in self.images)

    def holdout_shares(self):
        found = [self.evaluations[tick] for tick in sorted(self.evaluations)]
        return [sum(row["correct"] for row in rows) / sum(row["total"] for row in rows) for rows in found]

    def headlines(self):
        final = percent(self.holdout_shares()[-1]) if self.about["finished"] else "n/a"
        shares = [accuracy(self.images), accuracy(self.images, "blind"), balanced(self.images), final]
        return [*shares, str(len(self.rows["updates"]))]

    def lead(self):
        """The numbers in each sentence of the answer."""
        images, scored, answers = len(self.images), len(self.scored), having(self.scored, "predicted")
        unanswered, unknown = images - len(having(self.images, "predicted")), sum(one["unknown"] for one in self.images)
        recent = []
        for row in reversed(having(self.rows["metrics"], "estimated_accuracy")):
            recent += [row["estimated_accuracy"]] * row["images"] * (len(recent) < 256)
        online, blind, _, final, updates = self.headlines()
        return [
            [online, scored, blind],
            [images - scored, images],
            [unanswered, unanswered - unknown, unknown, scored - len(answers), len(answers), accuracy(answers)],
            *[[updates, final]] * self.about["finished"],
            [percent(len(self.labeled), images), span(fmean(one["delay_s"] for one in self.labeled)).split()[0]],
            [len(recent), percent(fmean(recent))],
        ]

    def tables(self):
        """The rows of each table, in any order."""
        names = "windows untrusted alerts sources novelty classes mistakes delays rejected actions"
        names += " holdout" * self.about["finished"]
        return {name: list(getattr(self, f"_{name}")()) for name in names.split()}

    def _windows(self):
        for start in range(0, len(self.images), 128):
            some = self.images[start : start + 128]
            counts = [len(some), len(having(some, "label")), some[-1]["tick"], some[-1]["model_version"]]
            estimates = [one["estimate"] for one in having(some, "estimate", "predicted")]
            estimate = percent(sum(estimates), len(estimates))
            yield [start, *counts, accuracy(some), accuracy(some, "blind"), len(having(some, "truth")), estimate]

    def _untrusted(self):
        metrics = self.rows["metrics"]
        for row, last in zip(metrics, accumulate(row["images"] for row in metrics), strict=True):
            if not row["estimate_trusted"]:
                yield [last - row["images"] + 1, last]

    def _alerts(self):
        for alert in self.rows["alerts"]:
            end = next((row for row in self.rows["alert_ends"] if row["number"] == alert["number"]), None)
            images = [self.images_by(row["tick"]) if row else "" for row in (alert, end)]
            times = [f"{row['time']:%Y-%m-%d %H:%M:%S}" if row else "" for row in (alert, end)]
            details = [row["detail"] if row else "" for row in (alert, end)]
            yield [alert["source"], alert["kind"], "ended" if end else "open", details[0], *images, *times, details[1]]

    def _sources(self):
        for name, some in self.sources.items():
            counts = [len(some), len(having(some, "truth")), len(labeled := having(some, "label"))]
            shares = [accuracy(some), accuracy(some, against="label"), accuracy(some, "blind"), balanced(some)]
            yield [name, *counts, *shares, span(fmean(one["delay_s"] for one in labeled))]

    def _novelty(self):
        for name, some in self.sources.items():
            mean = fmean(one["novelty"] for one in having(some, "novelty"))
            yield [name, len(some), f"{mean:.2f}", *unfamiliar(some), sum(one["unknown"] for one in some)]

    def _holdout(self):
        *_, final = shares = self.holdout_shares()
        yield [percent(share) for share in (final, final, final, fmean(shares), final)]

    def _classes(self):
        truths, answers = (Counter(one[column] for one in self.scored) for column in ("truth", "predicted"))
        for name in {*truths, *answers} - {None}:
            right = self.pairs[name, name]
            yield [
                name,
                truths[name],
                answers[name],
                right,
                percent(right, answers[name]),
                percent(right, truths[name]),
            ]

    def _mistakes(self):
        for (truth, answer), count in self.pairs.items():
            if answer not in (truth, "(unknown)", "(no answer)"):
                yield [truth, answer, count]

    def _delays(self):
        delays = sorted(one["delay_s"] for one in self.labeled)
        median, p90, p99 = (delays[-(-len(delays) * share // 100) - 1] for share in (50, 90, 99))
        at_once = percent(delays.count(0), len(delays))
        yield [len(delays), at_once, *map(span, (median, fmean(delays), p90, p99, delays[-1]))]

    def _rejected(self):
        for row in self.rows["rejected"]:
            yield [row["stage"], row["kind"], row["reason"], 1, row["detail"]]

    def _actions(self):
        for row in self.rows["actions"]:
            words = {"pause": "learning was paused", "resume": "learning went on"}
            yield [words[row["action"]], self.images_by(row["tick"] - 1)]

    def inputs(self):
        """The ends that the tables and `run.json` show, each with its count."""
        data, labels, labeled = self.about["data"], self.rows["labels"], len(self.labeled)
        unsent = data.get("unsent", {}).get("labels", {})
        return {
            ("Images", "labeled"): labeled,
            ("Images", "waiting for a label"): len(self.images) - labeled,
            ("Images", "rejected"): sum(row["kind"] == "image" for row in self.rows["rejected"]),
            ("Images", "in the holdout set"): sum(row["total"] for row in self.evaluations[max(self.evaluations)]),
            ("Labels", "standing"): labeled,
            ("Labels", "corrected or withdrawn later"): len(having(labels, "replaces")) + unsent.get("replaced", 0),
            ("Labels", "withdrawals"): sum(row["label"] is None for row in labels) + unsent.get("withdrawals", 0),
            ("Labels", "rejected"): sum(row["kind"] == "label" for row in self.rows["rejected"]),
        }
