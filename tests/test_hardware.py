import pytest
import torch

from sparring.engine.hardware import choose_dtype
from sparring.engine.settings import EngineSettings

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "features", "dtype"),
    [
        ("AMD EPYC 9B14", ["avx512_bf16"], torch.bfloat16),
        ("AMD EPYC 7B13", [], torch.float32),
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], torch.bfloat16),
        ("Intel Xeon", ["avx512_bf16"], torch.float32),
        ("Apple M2", ["bf16"], torch.float32),
    ],
)
def test_bf16_is_chosen_only_where_it_is_faster(monkeypatch, name, features, dtype):
    capabilities = {"cpu_name": name} | dict.fromkeys(features, True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_dtype(EngineSettings(), CPU) == dtype
    assert choose_dtype(EngineSettings(precision="bf16"), CPU) == torch.bfloat16
    assert choose_dtype(EngineSettings(precision="fp32"), CPU) == torch.float32
