"""The sources that CMake writes for a unity build."""

from tests.support.paths import BUILD, ROOT


def test_no_batch_names_the_checkout():
    """Otherwise ccache and clang-tidy's record would not know it in a fresh clone."""
    batches = [path for path in BUILD.rglob("Unity/unity_*") if path.suffix in (".cxx", ".cu")]
    assert batches
    assert [batch for batch in batches if f'"{ROOT}/' in batch.read_text()] == []
