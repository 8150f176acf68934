"""The sources that CMake writes for a unity build."""

from tests.support.paths import BUILD, ROOT


def test_no_batch_names_the_checkout():
    """Otherwise ccache and clang-tidy's record would not know it in a fresh clone."""
    batches = [
        batch
        for folder in (BUILD, BUILD / "tests")
        for batch in folder.glob("CMakeFiles/*.dir/Unity/unity_*")
        if batch.suffix in (".cxx", ".cu")
    ]
    assert batches
    assert [batch for batch in batches if f'"{ROOT}/' in batch.read_text()] == []
