"""What the alerts and the dashboard ask for, and what a program's /metrics has."""

import json
import re
from collections import defaultdict

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.install import ROOT

ALERTS = ROOT / "monitoring/alerts.yaml"
_SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}


def rules():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def panel_queries():
    panels = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


class Scrape:
    def __init__(self, *texts):
        self.families = [family for text in texts for family in text_string_to_metric_families(text)]
        self.samples = [sample for family in self.families for sample in family.samples]

    @property
    def names(self):
        """With those that have no series just now."""
        return {each.name + suffix for each in self.families for suffix in _SUFFIXES.get(each.type, [""])}

    def total(self, name, **labels):
        assert name in self.names
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())

    def by(self, name, label):
        """The series that are not zero."""
        assert name in self.names
        return {each.labels[label]: each.value for each in self.samples if each.name == name and each.value}

    def lacks(self):
        """The metrics that a query uses, and the label values that it selects, which are not here."""
        values = defaultdict(set)
        for sample in self.samples:
            values[sample.name].update(sample.labels.items())
        queries = " ".join([*panel_queries(), *(rule["expr"] for rule in rules())])
        missing = set(re.findall(r"unpin_\w+", queries)) - self.names
        for name, label, choices in re.findall(r'(unpin_\w+)\{(\w+)=~?"(.*?)"', queries):
            missing |= {
                f"{name} {label}={each}" for each in choices.split("|") if (label, each) not in values[name]
            }
        return missing
