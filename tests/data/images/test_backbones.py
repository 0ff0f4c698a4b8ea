"""Names of timm networks. `tests/sparo/models/test_encoder.py` builds and loads them."""

from pathlib import Path

import pytest

from cogbottle.data.images.backbones import describe, recorded_name, timm_name
from cogbottle.lab.errors import UsageError


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("timm/resnet50.a1_in1k", "resnet50.a1_in1k"),
        ("facebook/dinov2-base", "vit_base_patch14_dinov2"),
        ("owner/model", "hf-hub:owner/model"),
        ("hf-hub:owner/model", "hf-hub:owner/model"),
        ("local-dir:~/net", f"local-dir:{Path.home() / 'net'}"),
    ],
)
def test_each_kind_of_name_becomes_timms(name, expected):
    assert timm_name(name) == expected


def test_a_record_keeps_only_a_folders_last_name(tmp_path):
    assert recorded_name(f"local-dir:{tmp_path}/net/") == "local-dir:net"
    assert recorded_name("hf-hub:owner/model") == "hf-hub:owner/model"


def test_a_folder_in_another_format_is_named_with_the_users_setting(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(UsageError, match="init=local-dir:.* is not in timm's format"):
        describe(f"local-dir:{tmp_path}", setting="init")
