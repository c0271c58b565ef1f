"""A reader that follows a script, for tests of what is done with its findings."""

from throughline.inference.classifier.service import Judgement

LABELS = ("conflict", "change", "duplicate", "compatible")


class StubClassifier:
    def __init__(self):
        self.labels = {}
        self.findings = {}
        self.judged = []
        self.turns = []

    def judge(self, pairs):
        self.judged += pairs
        labels = [self.labels.get(pair, "compatible") for pair in pairs]
        return [Judgement(label, {each: float(each == label) for each in LABELS}) for label in labels]

    def read(self, turns):
        self.turns += turns
        return [self.findings.get(turn.text, []) for turn in turns]
