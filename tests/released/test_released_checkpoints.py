"""Checkpoints of each kind written by releases. If one of these fails, mend the code, never the folder."""

import json
from pathlib import Path

import pytest

from tests.released.opening import assert_matches
from tests.released.questions import MARKETS, library_answers, service_answers

RELEASED = Path(__file__).with_name("checkpoints-1")


@pytest.mark.parametrize("kind", MARKETS)
def test_it_answers_as_it_did(kind, tmp_path):
    model = RELEASED / kind / "model"
    found = library_answers(kind, model) | service_answers(kind, model, tmp_path)
    assert_matches(found, json.loads((RELEASED / kind / "answers.json").read_text()), kind)
