"""The typed tables are the real files."""

import csv

import pytest

from cogbottle.motivation.experiments.humans import CEPEDA_2008, CEPEDA_2009, ROUDER_2008


@pytest.fixture
def rows(real_data):
    return lambda name: list(csv.DictReader(real_data(name).read_text("utf-8").splitlines()))


def test_spacing_means(rows):
    typed = {("trivia facts", gap, delay): share for gap, delay, share in CEPEDA_2008}
    for name, (delay, gaps, at_review, at_test) in CEPEDA_2009.items():
        for gap, before, after in zip(gaps, at_review, at_test, strict=True):
            typed |= {(name, gap, 0): before, (name, gap, delay): after}
    real = {
        (row["material"], int(row["isi_days"]), int(row["ri_days"] or 0)): row["recall_pct"]
        for row in rows("human/cepeda_spacing_recall.csv")
    }
    assert typed == pytest.approx({key: float(per_cent) / 100 for key, per_cent in real.items()})


def test_change_detection_counts(rows):
    real = rows("human/rouder2008_change_detection.csv")
    assert list(ROUDER_2008) == [tuple(map(float, row.values())) for row in real]
