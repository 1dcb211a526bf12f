import pytest

from tests.commands import invoke_cli
from tests.conftest import make_scene, write_scenes


@pytest.fixture(scope="package")
def workspace(tmp_path_factory):
    """A directory with `photos`, their `index`, and `unrelated.png`."""
    directory = tmp_path_factory.mktemp("cli")
    write_scenes(directory / "photos", range(5))
    (directory / "photos" / "broken.jpg").write_text("no image")
    make_scene(3).save(directory / "photos" / "[red]\x1b[2J.png")
    make_scene(77).save(directory / "unrelated.png")
    output = invoke_cli("build", "photos", "-o", "index", cwd=directory)
    assert output.stdout == "index holds 6 images: 6 added, 1 skipped.\n"
    assert "broken.jpg: it is not an image" in output.stderr
    return directory
