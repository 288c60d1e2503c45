import math

from runner.frames.frames import Frames, Record
from runner.frames.spec import ImageSpec
from runner.stages.core.host import HostContext, HostFrame, HostStage, HostStep
from runner.stages.core.wiring import Wiring
from runner.stages.delay import DELAYED, Delay
from runner.stages.measure.luma import Luma
from runner.stages.measure.sums import EARLIER, BandSums, Totals

_LUMA = "luma"


class _EarlierLuma(Delay):
    """The delay that `change` needs, under the label of the stage that the user listed."""

    label = "measure"


class Measure(HostStage):
    """Makes a record of the luma's statistics: `{"mean", "std", "min", "max", "sharpness", "change"}`."""

    label = "measure"
    makes = "record"
    record_fields = ("mean", "std", "min", "max", "sharpness", "change")
    reads_only_specs = True
    drops_frames = runs_user_code = False

    @property
    def keeps_state(self) -> bool:
        return False  # Its _EarlierLuma node keeps the frame before.

    def add_to(self, wiring: Wiring, last: int) -> int:
        luma = wiring.add(Luma.part_of(self, from_=self.from_), wiring.input_of(self, last))
        if wiring.is_inner:  # A region has no frame before it.
            return wiring.add(self, wiring.add(BandSums.part_of(self), luma, {EARLIER: luma}), {_LUMA: luma})
        earlier = wiring.add(_EarlierLuma.part_of(self), luma, {DELAYED: luma})
        sums = wiring.add(BandSums.part_of(self), luma, {EARLIER: earlier})
        return wiring.add(self, sums, {_LUMA: luma, EARLIER: earlier})

    def start(self, context: HostContext) -> HostStep:
        def record(frame: HostFrame) -> Record:
            others = context.inputs_for(frame.origin.spec).others
            luma, bands = others[_LUMA].spec, frame.given
            assert isinstance(luma, ImageSpec) and isinstance(bands, Frames)
            has_earlier = EARLIER in others and EARLIER not in frame.restarted_delays
            return Record(frame.origin, _statistics(Totals.of_bands(bands.array(0)), luma, has_earlier))

        return HostStep(record)


def _statistics(totals: Totals, luma: ImageSpec, has_earlier: bool) -> dict[str, float | None]:
    """Returns the fields in 8-bit levels. Each is one division of exact integers, so every host gets the same."""
    count, fmt = luma.count, luma.format
    # A sample is `up / down` levels of 8 bits, as in `convert`.
    up, down = (1, 1 << fmt.depth - 8) if luma.range == "limited" else (255, fmt.peak)

    def variance(total: int, squares: int) -> float:
        return (count * squares - total**2) * up**2 / (count * down) ** 2

    def level(sample: int) -> float:
        return sample if up == down else sample * up / down

    return {
        "mean": totals.levels * up / (count * down),
        "std": math.sqrt(variance(totals.levels, totals.squares)),
        "min": level(totals.least),
        "max": level(totals.most),
        "sharpness": variance(totals.laplacians, totals.laplacian_squares),
        "change": totals.differences * up / (count * down) if has_earlier else None,
    }
