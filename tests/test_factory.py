import pytest

import ntnindex as ntn
from ntnindex.errors import RecipeError


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("ASMK64_alpha2_tau-0.5_top30_idf", ntn.ASMK(64, alpha=2, tau=-0.5, budget=30, idf=True)),
        ("SMK_fp16_seed3", ntn.SMK(None, storage="float16", seed=3)),
        ("HE_noidf_nocentre", ntn.HammingEmbedding(64, idf=False, centre=False)),
        ("VLAD_PQ16", ntn.VLADKernel(storage="PQ16")),
    ],
)
def test_index_factory_parses_kernel_suffixes(recipe, expected):
    assert ntn.index_factory(128, f"NTN64,{recipe}").kernel == expected


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("NTN64,ASMQ128", "'ASMQ128' as part 2; expected a kernel"),
        ("NTN64", "nothing more; expected a kernel"),
        ("NTN6x4,ASMK128", "'NTN6x4' as part 1; expected NTN and a number"),
        ("NTN64,ASMK128,Flat", "'Flat' as part 3; expected the end"),
        ("NTN64,ASMK128_fast", "'ASMK128_fast' as part 2; expected only the suffixes"),
        ("NTN64,ASMK100", "bits must be a multiple of 32"),
        ("NTN64,ASMK64_norotate", "128 dimensions give 128 bits"),
        ("NTN64,SMK_PQ7", "divides the dimension"),
        ("NTN64,BoW_alpha3", "linear"),
        ("NTN9999999,BoW", "1,048,576"),
        (None, "must be a string"),
    ],
)
def test_index_factory_error_names_part_and_expectation(recipe, message):
    with pytest.raises(RecipeError, match=message):
        ntn.index_factory(128, recipe)
