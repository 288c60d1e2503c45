import numpy as np
import pytest
from PIL import Image

from runner.errors import RunnerError
from tests.accuracy.scoring import AS_CLASS_MAP, random_masks, save_picture, scored

TRUE, MADE = np.uint8([[0, 0, 1, 1]] * 2), np.uint8([[0, 1, 1, 1]] * 2)


def miou(project, truth="masks/%stem.png", **keys):
    return scored(project, {"truth": truth, **keys}, wants_pictures=True, **AS_CLASS_MAP)["accuracy"]["miou"]


@pytest.mark.parametrize("ignore", [255, 0, "none"])
def test_miou_is_over_all_pixels_together(project, ignore):
    pixels = random_masks(project, 0)
    true, made = pixels if ignore == "none" else pixels[:, pixels[0] != ignore]
    classes = {*true.tolist(), *made.tolist()} - {ignore}
    ious = [((true == each) & (made == each)).sum() / ((true == each) | (made == each)).sum() for each in classes]
    assert miou(project, ignore=ignore) == pytest.approx(np.mean(ious), abs=1e-12)


@pytest.mark.parametrize("form", ["gray", "palette", "16 bits", "1 bit", "white", "rgb", "npy"])
def test_masks_in_each_form(project, form):
    save_picture(project, "in/a.png", MADE)
    forms = {"16 bits": np.uint16(TRUE), "1 bit": TRUE > 0, "white": TRUE * 255, "rgb": np.dstack([TRUE] * 3)}
    image = Image.fromarray(forms.get(form, TRUE))
    if form == "palette":
        image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(project.write("masks/a.png", b""))
    np.save("masks/a.npy", np.int64(TRUE))
    assert miou(project, f"masks/%stem.{'npy' if form == 'npy' else 'png'}") == pytest.approx((1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("mask", "problem"),
    [
        (TRUE.T.copy(), "the output is 4x2, and its mask 2x4"),
        (np.dstack([TRUE, MADE, TRUE]), "has colours"),
        (b"not a picture", "masks/a.png"),
    ],
)
def test_a_wrong_mask_is_refused(project, mask, problem):
    save_picture(project, "in/a.png", MADE)
    (project.write if isinstance(mask, bytes) else lambda *given: save_picture(project, *given))("masks/a.png", mask)
    with pytest.raises(RunnerError, match=problem):
        miou(project)
