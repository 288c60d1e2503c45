"""The table of all stages, by label. The parser, the help, the schema, the docs and the tests read it."""

from runner.stages.argmax import Argmax
from runner.stages.colour.color_matrix import ColorMatrix
from runner.stages.colour.demosaic import Demosaic
from runner.stages.colour.lut3d import Lut3d
from runner.stages.colour.tonemap import Tonemap
from runner.stages.convert import Convert
from runner.stages.core.base import Stage
from runner.stages.crop import Crop
from runner.stages.delay import Delay
from runner.stages.detection.boxes import Boxes
from runner.stages.detection.yolo_boxes import YoloBoxes
from runner.stages.each_box import EachBox
from runner.stages.expr.stage import Expr
from runner.stages.filters.convolve import Convolve
from runner.stages.filters.median import Median
from runner.stages.filters.morphology import Dilate, Erode
from runner.stages.filters.warp import Warp
from runner.stages.flip import Flip
from runner.stages.kernel.stage import Kernel
from runner.stages.lut.stage import Lut
from runner.stages.measure.stage import Measure
from runner.stages.network import Network
from runner.stages.overlay.blend import Blend
from runner.stages.overlay.draw import Draw
from runner.stages.pad import Pad
from runner.stages.python.stage import Python
from runner.stages.recursive_gaussian.stage import RecursiveGaussian
from runner.stages.resize.stage import Resize
from runner.stages.select import Select
from runner.stages.tiles.stage import Tiles
from runner.stages.to_image import ToImage
from runner.stages.to_tensor import ToTensor
from runner.stages.top_k import TopK
from runner.stages.transpose import Transpose

_ALL: tuple[type[Stage], ...] = (
    Lut,
    RecursiveGaussian,
    Convolve,
    Median,
    Erode,
    Dilate,
    Convert,
    Demosaic,
    ColorMatrix,
    Lut3d,
    Tonemap,
    Resize,
    Crop,
    Pad,
    Flip,
    Transpose,
    Warp,
    Expr,
    Blend,
    Draw,
    ToTensor,
    ToImage,
    Network,
    Argmax,
    TopK,
    YoloBoxes,
    Boxes,
    Measure,
    Select,
    Delay,
    EachBox,
    Tiles,
    Kernel,
    Python,
)
STAGES = {stage.label: stage for stage in _ALL}
